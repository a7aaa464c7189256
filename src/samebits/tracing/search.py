"""Goes through two runs in the order in which the first computed, and judges each tensor."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from ..formats.trace import TRAINABLE, Gradient, Value
from .judge import Verdict, Whole, differ_whole
from .pairing import Pairing, Side, lone_names

Kind = Literal["output", "passed", "input", "weight", "lone weight", "arrived", "from the loss"]


@dataclass(frozen=True)
class Finding:
    """Of one tensor, at a call of the first run that the second has too.

    Its kind is "output" in the forward. In the backward it is a gradient that the call `passed`
    back, that of the model's `input`, of a `weight`, of a `lone weight` that has none in the other
    run, or that of an output. The last `arrived` from modules that agreed, or came `from the loss`.
    """

    call: int
    kind: Kind
    name: str
    differs: Verdict
    values: tuple[Value, Value] | None = None
    is_lone: bool = False  # Only one run has the tensor.

    @property
    def is_of_batch(self) -> bool:
        """Whether it is one number for all samples, as a loss is."""
        is_number = (each.digests and not each.shape for each in self.values or ())
        return self.kind == "output" and bool(self.values) and all(is_number)


def forward(pairing: Pairing, judge: Whole) -> Iterator[Finding]:
    def is_confirmed(call: int) -> bool:
        """Asks the first output from there outwards that is sure to be of the chosen samples."""
        for outer in pairing.around(call):
            if sure := [pair for pair in pairing.outputs(outer).values() if judge.is_sure(*pair)]:
                return any(judge.differ(*pair) for pair in sure)
        return True

    for call in (each for each in pairing.first.by_return() if each in pairing.twins):
        ours, theirs = pairing.calls(call)
        for name, values in pairing.outputs(call).items():
            differs = judge.differ(*values)
            if not differs or is_confirmed(call):
                yield Finding(call, "output", name, differs, values)
        for name in sorted(lone_names(ours.outputs, theirs.outputs)):
            yield Finding(call, "output", name, None, is_lone=True)


class Backward:
    def __init__(self, pairing: Pairing, judge: Whole) -> None:
        self._pairing, self._judge = pairing, judge
        twins = pairing.twins
        self._ours = _Gradients(pairing, pairing.first, {call: call for call in twins})
        self._theirs = _Gradients(pairing, pairing.second, {twins[call]: call for call in twins})
        self.sides = [run.side for run in (self._ours, self._theirs) if run.in_order]
        # A weight's gradient is a sum over all samples and all calls, as a shared input's is.
        self.with_weights = judge.batches is None and self._ours.is_whole and self._theirs.is_whole

    def __iter__(self) -> Iterator[Finding]:
        if len(self.sides) < 2:
            return
        for key, number, gradient in self._ours.in_order:
            if number < len(others := self._theirs.by_key.get(key, [])):
                is_paired = len(others) == len(self._ours.by_key[key])
                yield from self._compared(gradient, others[number], is_paired)
        for run, other in ((self._ours, self._theirs), (self._theirs, self._ours)):
            for key, number, gradient in run.in_order:
                if number >= len(other.by_key.get(key, [])):
                    yield from self._alone(
                        run.nearest(gradient.call), gradient, is_first=not number
                    )
        if self.with_weights:
            yield from self._ours.unwatched()
            yield from self._theirs.unwatched()

    def _compared(self, ours: Gradient, theirs: Gradient, is_paired: bool) -> Iterator[Finding]:
        first, second = self._pairing.sides
        call, kind = self._ours.nearest(ours.call), ours.kind
        values = first.trace.values[ours.value], second.trace.values[theirs.value]
        if kind == "weight" or kind == "input":
            if self.with_weights:  # Reentrant checkpointing may deliver the sum in parts.
                differs = differ_whole(*values) if is_paired else None
                yield Finding(call, kind, ours.name, differs, values)
        elif self._judge.is_sure(*values):
            differs = self._judge.differ(*values)
            if kind == "output":
                yield Finding(*self._origin(call, ours, theirs), ours.name, differs, values)
            elif self._is_comparable(call):
                yield Finding(call, kind, ours.name, differs, values)

    def _origin(self, call: int, ours: Gradient, theirs: Gradient) -> tuple[int, Kind]:
        """Returns where an output's gradient differed: a source that could not be compared."""
        for run, gradient in ((self._ours, ours), (self._theirs, theirs)):
            for source in gradient.sources:
                if run.side.roots[source] in run.shared and not self._is_comparable(
                    run.shared.get(source)
                ):
                    return run.nearest(source), "passed"
        return call, "arrived" if ours.sources or theirs.sources else "from the loss"

    def _is_comparable(self, call: int | None) -> bool:
        """Returns whether its own code passed gradients back through the same ops in both runs."""
        return call is not None and self._ours.passed[call] == self._theirs.passed[call]

    def _alone(self, call: int, gradient: Gradient, is_first: bool) -> Iterator[Finding]:
        if gradient.kind == "output":
            yield Finding(call, "arrived", gradient.name, None, is_lone=True)
        elif gradient.kind == "input" and self.with_weights:
            if all(side.trace.format > 1 for side in self.sides):  # Format 1 has none.
                yield Finding(call, "input", gradient.name, None, is_lone=True)
        elif gradient.kind == "weight" and self.with_weights and is_first:
            # The other run has watched only the weights that it could read.
            calls = zip(self._pairing.sides, self._pairing.calls(call), strict=True)
            found = [
                (side, side.trace.weights[each.weights].get(gradient.name)) for side, each in calls
            ]
            was_read = all(i is not None and side.trace.values[i].digests for side, i in found)
            yield Finding(call, "lone weight", gradient.name, True if was_read else None)


class _Gradients:
    """One run's. `shared` maps those of its calls that both runs have to the first run's."""

    def __init__(self, pairing: Pairing, side: Side, shared: Mapping[int, int]) -> None:
        self.side, self.shared = side, shared
        self.is_whole = all(side.roots[each.call] in shared for each in side.trace.gradients)
        self.passed: dict[int, set[str]] = defaultdict(set)
        self.by_key: dict[Hashable, list[Gradient]] = defaultdict(list)
        self.in_order: list[tuple[Hashable, int, Gradient]] = []
        for gradient in side.trace.gradients:
            call, name = shared.get(gradient.call), gradient.name
            if gradient.kind == "weight" and side.roots[gradient.call] in shared:
                call = None  # A fused op takes a norm's weight, so no one call owns it.
            elif call is None:
                continue
            elif gradient.kind == "passed":
                self.passed[call].add(name)
            elif side is pairing.first:
                name = pairing.output_names(call).get(name, name)
            key = call, gradient.kind, name
            self.in_order.append((key, len(self.by_key[key]), gradient))
            self.by_key[key].append(gradient)

    def unwatched(self) -> Iterator[Finding]:
        """Yields the weights that take a gradient, but could never be read or hooked."""
        trace = self.side.trace
        watched = {each.name for each in trace.gradients if each.kind == "weight"}
        for root in {self.side.roots[each.call] for each in trace.gradients}:
            for name, value in self.side.values(trace.weights[trace.calls[root].weights]).items():
                if value.dtype == TRAINABLE and name not in watched:
                    yield Finding(self.shared[root], "weight", name, None)

    def nearest(self, call: int) -> int:
        """Returns the innermost call around it that both runs have."""
        return next(self.shared[each] for each in self.side.ancestry(call) if each in self.shared)
