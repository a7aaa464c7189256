"""Which call of one run stands for which of the other."""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from ..formats.trace import PIPELINE, Call, Trace, Value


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
    def model_calls(self) -> set[int]:
        """The outermost calls, but for a pipeline's own."""
        return {root for root in self.roots if self.trace.calls[root].module != PIPELINE}

    @cached_property
    def by_key(self) -> dict[Hashable, int]:
        """The calls that count, numbered anew in each call of the model: a fusion may skip some."""
        calls = self.trace.calls
        found: dict[Hashable, int] = {}
        within = _counted([(root, calls[i].module) for i, root in enumerate(self.roots)])
        for index, root in enumerate(self.roots):
            if self.chosen is None or (
                self.chosen == self.numbers[root] and root in self.model_calls
            ):
                step = calls[root].module, self.numbers[root] - (self.chosen or 0)
                found[step, calls[index].module, within[index]] = index
        return found

    def ancestry(self, index: int | None) -> Iterator[int]:
        """Yields a call, and then those around it."""
        while index is not None:
            yield index
            index = self.trace.calls[index].parent

    def by_return(self) -> list[int]:
        """Returns the calls in the order in which they returned."""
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

    @cached_property
    def twins(self) -> dict[int, int]:
        """For each call of the first run that the second has too, its index there."""
        theirs = self.second.by_key
        return {index: theirs[key] for key, index in self.first.by_key.items() if key in theirs}

    def around(self, index: int) -> Iterator[int]:
        """Yields a call of the first run and those around it, if the second has them too."""
        return (each for each in self.first.ancestry(index) if each in self.twins)

    def calls(self, index: int) -> tuple[Call, Call]:
        return self.first.trace.calls[index], self.second.trace.calls[self.twins[index]]

    def output_names(self, index: int) -> dict[str, str]:
        return same_names(*(call.outputs for call in self.calls(index)))

    def outputs(self, index: int) -> dict[str, tuple[Value, Value]]:
        ours, theirs = self.calls(index)
        a, b = self.first.values(ours.outputs), self.second.values(theirs.outputs)
        return {name: (a[name], b[other]) for name, other in self.output_names(index).items()}

    @property
    def sides(self) -> tuple[Side, Side]:
        return self.first, self.second


def same_names(ours: Collection[str], theirs: Collection[str]) -> dict[str, str]:
    """Maps ours to theirs: by position if none is shared, as with and without `return_dict`."""
    shared = {name: name for name in ours if name in theirs}
    return shared or dict(zip(ours, theirs, strict=False))


def lone_names(ours: Collection[str], theirs: Collection[str]) -> list[str]:
    """Returns those that `same_names` leaves over: ours, and then theirs."""
    names = same_names(ours, theirs)
    left = [name for name in ours if name not in names]
    return left + [name for name in theirs if name not in names.values()]


def _counted(keys: Iterable[Hashable]) -> list[int]:
    """Returns, for each, how many like it came before."""
    seen: Counter[Hashable] = Counter()
    numbers = []
    for key in keys:
        numbers.append(seen[key])
        seen[key] += 1
    return numbers
