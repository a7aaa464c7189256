"""Whether two values differ: as a whole, or in one sample of each run's batch."""

from collections import Counter
from functools import cached_property

from ..errors import SamebitsError
from ..formats.trace import DIGITS, MAX_ROWS, Value
from .pairing import Pairing

Pair = tuple[int, int]
Verdict = bool | None  # Whether they differ. None if that cannot be told.


def differ_whole(a: Value, b: Value) -> Verdict:
    return None if a.digests is None or b.digests is None else a != b


class Whole:
    batches: Pair | None = None

    def differ(self, a: Value, b: Value) -> Verdict:
        """Compares two values. One that is broadcast over the batch equals copies of it."""
        if _alike_but_for_rows(a, b) and a.dtype == b.dtype and a.digests and b.digests:
            (few, one), (many, all_) = sorted([(a.shape[0], a.digests), (b.shape[0], b.digests)])
            if few == 1 and all_ == one * many:
                return False
        return differ_whole(a, b)

    def is_sure(self, a: Value, b: Value) -> bool:
        """Returns whether a difference in these is one in what is being compared."""
        return True


class Samples(Whole):
    """A tensor's first axis is the batch, or the samples' rows in turn, or they all share it."""

    batches: Pair

    def __init__(self, pairing: Pairing, samples: Pair) -> None:
        self._pairing, self._samples = pairing, samples
        self._outputs = [pair for call in pairing.twins for pair in pairing.outputs(call).values()]
        axes = Counter(
            (a.shape[0], b.shape[0]) for a, b in self._outputs if _alike_but_for_rows(a, b)
        )
        if not axes:
            raise SamebitsError(
                "no output has the same shape in both runs, apart from its first axis. Samples can "
                "be compared only if that axis is the batch, and the sequences have one length"
            )
        self.batches = axes.most_common(1)[0][0]
        for side, size, sample in zip(pairing.sides, self.batches, samples, strict=True):
            if size > MAX_ROWS:
                raise SamebitsError(
                    f"{side.title} has a batch of {size}; samples are kept apart up to {MAX_ROWS}"
                )
            if sample >= size:
                hint = ". Under batch_invariant each sample is a call; pick it with calls="
                raise SamebitsError(
                    f"{side.title} has a batch of {size}, so no sample {sample}{hint * (size == 1)}"
                )

    def differ(self, a: Value, b: Value) -> Verdict:
        if a.digests is None or b.digests is None or a.dtype != b.dtype:
            return differ_whole(a, b)
        if a == b and not (self._is_one_batch and self.is_sure(a, b)):
            return False
        if not _alike_but_for_rows(a, b):  # Such as a loss, which is of the whole batch.
            return None
        ours, theirs = map(_of_sample, (a, b), self.batches, self._samples)
        if ours and theirs and len(ours) == len(theirs):
            return ours != theirs
        is_shared = a.shape == b.shape and (
            self.batches[0] != self.batches[1] or a.shape[0] <= MAX_ROWS
        )
        return True if is_shared else None

    def is_sure(self, a: Value, b: Value) -> bool:
        """Returns whether their rows are the samples.

        Rows may be routed among experts, and a shared tensor may depend on other samples.
        """
        if a.dtype != b.dtype:
            return True
        is_batch = _alike_but_for_rows(a, b) and (a.shape[0], b.shape[0]) == self.batches
        return is_batch and a.shape not in self._shared_shapes

    @cached_property
    def _is_one_batch(self) -> bool:
        """Whether both runs had the very same batch, so that equal tensors say nothing."""
        pairing = self._pairing
        roots = (call for call in pairing.twins if pairing.first.roots[call] == call)
        return all(a == b for call in roots for a, b in pairing.outputs(call).values())

    @cached_property
    def _shared_shapes(self) -> set[tuple[int, ...]]:
        """The shapes of tensors that only look like a batch, as 3 timesteps do beside 3 samples."""
        if self._is_one_batch:
            return set()
        equal = {a.shape for a, b in self._outputs if a == b}
        return equal - {a.shape for a, b in self._outputs if a != b}


def _of_sample(value: Value, batch: int, sample: int) -> str | None:
    """Returns the digests of a sample's rows. One row alone is broadcast."""
    digests, rows = value.digests or "", value.shape[0]
    if rows == 1 or batch == 1:
        return digests
    if rows % batch or len(digests) != rows * DIGITS:
        return None
    size = len(digests) // batch
    return digests[sample * size :][:size]


def _alike_but_for_rows(a: Value, b: Value) -> bool:
    return bool(a.shape and b.shape and a.shape[0] and b.shape[0]) and a.shape[1:] == b.shape[1:]
