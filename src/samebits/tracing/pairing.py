"""Which call of one run stands for which of the other, and whether two values are the same."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..errors import SamebitsError
from ..formats.trace import DIGITS, Call, Trace, Value

Pair = tuple[int, int]
Verdict = bool | None  # Whether two values differ. None if that cannot be told.


@dataclass(frozen=True, eq=False)
class Side:
    """One run. With `chosen`, only that call of the model counts."""

    title: str
    trace: Trace
    chosen: int | None

    @cached_property
    def numbers(self) -> list[int]:
        """For each call, how many of its module came before it."""
        return _counted([call.module for call in self.trace.calls])

    @cached_property
    def roots(self) -> list[int]:
        """For each call, the outermost one around it."""
        roots: list[int] = []
        for index, call in enumerate(self.trace.calls):
            roots.append(index if call.parent is None else roots[call.parent])
        return roots

    @cached_property
    def by_key(self) -> dict[Hashable, int]:
        """Calls are counted anew in each call of the model, where a fusion may skip some."""
        calls = self.trace.calls
        found: dict[Hashable, int] = {}
        within = _counted([(root, calls[i].module) for i, root in enumerate(self.roots)])
        for index, root in enumerate(self.roots):
            if self.chosen in (None, self.numbers[root]):
                step = calls[root].module, self.numbers[root] - (self.chosen or 0)
                found[step, calls[index].module, within[index]] = index
        return found

    def ancestry(self, index: int | None) -> Iterator[int]:
        """A call, and then those around it."""
        while index is not None:
            yield index
            index = self.trace.calls[index].parent

    def by_return(self) -> list[int]:
        """The calls, in the order in which they returned."""
        running: list[int] = []
        returned = []
        for index, call in enumerate(self.trace.calls):
            while running and running[-1] != call.parent:
                returned.append(running.pop())
            running.append(index)
        return returned + running[::-1]

    def values(self, named: Mapping[str, int]) -> dict[str, Value]:
        return {name: self.trace.values[index] for name, index in named.items()}


@dataclass(frozen=True, eq=False)
class Pairing:
    first: Side
    second: Side
    samples: Pair | None

    @cached_property
    def twins(self) -> dict[int, int]:
        """For each call of the first run that the second has too, its index there."""
        theirs = self.second.by_key
        return {index: theirs[key] for key, index in self.first.by_key.items() if key in theirs}

    def calls(self, index: int) -> tuple[Call, Call]:
        return self.first.trace.calls[index], self.second.trace.calls[self.twins[index]]

    def output_names(self, index: int) -> dict[str, str]:
        return same_names(*(call.outputs for call in self.calls(index)))

    def outputs(self, index: int) -> dict[str, tuple[Value, Value]]:
        ours, theirs = self.calls(index)
        a, b = self.first.values(ours.outputs), self.second.values(theirs.outputs)
        return {name: (a[name], b[other]) for name, other in self.output_names(index).items()}

    @cached_property
    def batches(self) -> Pair:
        """The two batch sizes: the first axes that most outputs have."""
        pairs = (pair for index in self.twins for pair in self.outputs(index).values())
        axes = Counter((a.shape[0], b.shape[0]) for a, b in pairs if _alike_but_for_batch(a, b))
        if not axes:
            raise SamebitsError(
                "no output has the same shape in both runs, apart from its first axis; "
                "a sample can be compared only if that axis is the batch, and padding is the same"
            )
        sizes = axes.most_common(1)[0][0]
        for side, size, sample in zip(self.sides, sizes, self.samples or (), strict=False):
            if sample >= size:
                raise SamebitsError(f"{side.title} has a batch of {size}, so no sample {sample}")
        return sizes

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second

    def differ(self, a: Value, b: Value) -> Verdict:
        """Of activations or their gradients, in the chosen samples."""
        if self.samples is None or a.digests is None or b.digests is None or a.dtype != b.dtype:
            return differ_whole(a, b)
        if not _alike_but_for_batch(a, b):  # Such as a loss, which is of the whole batch.
            return False if a == b else None
        (rows, rest), (other_rows, other_rest) = (
            divmod(value.shape[0], size) for value, size in zip((a, b), self.batches, strict=True)
        )
        if rest or other_rest or rows != other_rows:  # The samples share it.
            return a != b if a.shape == b.shape else None
        if rows != 1 and a == b:
            return False
        if any(len(value.digests or "") != DIGITS * value.shape[0] for value in (a, b)):
            return a != b if self.batches == (1, 1) else None
        size, (i, j) = rows * DIGITS, self.samples
        return a.digests[i * size :][:size] != b.digests[j * size :][:size]


def same_names(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Ours to theirs. By position if none is shared, as between `return_dict=True` and False."""
    shared = {name: name for name in ours if name in theirs}
    return shared or dict(zip(ours, theirs, strict=False))


def differ_whole(a: Value, b: Value) -> Verdict:
    return None if a.digests is None or b.digests is None else a != b


def _alike_but_for_batch(a: Value, b: Value) -> bool:
    return bool(a.shape and b.shape and a.shape[0] and b.shape[0]) and a.shape[1:] == b.shape[1:]


def _counted(keys: Iterable[Hashable]) -> list[int]:
    """For each, how many like it came before."""
    seen: Counter[Hashable] = Counter()
    numbers = []
    for key in keys:
        numbers.append(seen[key])
        seen[key] += 1
    return numbers
