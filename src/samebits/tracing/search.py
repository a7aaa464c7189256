"""Goes through two runs in the order in which the first computed, and judges each tensor."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from ..formats.trace import Gradient, Value
from .pairing import Pairing, Side, Verdict, differ_whole

Kind = Literal["output", "passed", "weight", "arrived", "from the loss"]


@dataclass(frozen=True)
class Finding:
    """Of one tensor, at a call of the first run that the second has too.

    Its kind is "output" in the forward. In the backward it is a gradient that the call `passed`
    back, that of a `weight`, or that of an output. The last `arrived` from modules that agreed, or
    came `from the loss`.
    """

    call: int
    kind: Kind
    name: str
    values: tuple[Value, Value]
    differs: Verdict


def forward(pairing: Pairing) -> Iterator[Finding]:
    for index in pairing.first.by_return():
        for name, values in pairing.outputs(index).items() if index in pairing.twins else ():
            yield Finding(index, "output", name, values, pairing.differ(*values))


def backward(pairing: Pairing) -> Iterator[Finding]:
    ours = _Backward(pairing.first, {index: index for index in pairing.twins}, pairing)
    theirs = _Backward(
        pairing.second, {twin: index for index, twin in pairing.twins.items()}, pairing
    )

    def is_comparable(call: int | None) -> bool:
        """Whether its own code passed gradients back through the same ops in both runs."""
        return call is not None and ours.passed[call] == theirs.passed[call]

    for key, number, gradient in ours.in_order:
        call, kind = ours.nearest(gradient.call), gradient.kind
        others = theirs.by_key.get(key, [])
        if call is None or number >= len(others) or (kind == "weight" and pairing.samples):
            continue
        other = others[number]
        values = (
            pairing.first.trace.values[gradient.value],
            pairing.second.trace.values[other.value],
        )
        if kind == "weight":
            # Reentrant checkpointing delivers a sum in parts.
            differs = differ_whole(*values) if len(others) == len(ours.by_key[key]) else None
            yield Finding(call, kind, gradient.name, values, differs)
        elif kind == "passed" and is_comparable(call):
            yield Finding(call, kind, gradient.name, values, pairing.differ(*values))
        elif kind == "output":
            sources = [(ours, each) for each in gradient.sources]
            sources += [(theirs, each) for each in other.sources]
            suspects = (
                run.nearest(each)
                for run, each in sources
                if not is_comparable(run.shared.get(each))
            )
            suspect = next((each for each in suspects if each is not None), None)
            origin: Kind = "arrived" if sources else "from the loss"
            at: tuple[int, Kind] = (call, origin) if suspect is None else (suspect, "passed")
            yield Finding(*at, gradient.name, values, pairing.differ(*values))


class _Backward:
    """One run's gradients. `shared` maps those of its calls that both have to the first run's."""

    def __init__(self, side: Side, shared: Mapping[int, int], pairing: Pairing) -> None:
        self.side, self.shared = side, shared
        self.passed: dict[int, set[str]] = defaultdict(set)
        self.by_key: dict[Hashable, list[Gradient]] = defaultdict(list)
        self.in_order: list[tuple[Hashable, int, Gradient]] = []
        for gradient in side.trace.gradients:
            # A fused op takes a norm's weight, so a weight belongs to the model's call.
            own = side.roots[gradient.call] if gradient.kind == "weight" else gradient.call
            if (call := shared.get(own)) is None:
                continue
            name = gradient.name
            if gradient.kind == "passed":
                self.passed[call].add(name)
            elif gradient.kind == "output" and side is pairing.first:
                name = pairing.output_names(call).get(name, "")
            key = call, gradient.kind, name
            self.in_order.append((key, len(self.by_key[key]), gradient))
            self.by_key[key].append(gradient)

    def nearest(self, call: int) -> int | None:
        """The innermost call around it that both runs have."""
        return next((self.shared[i] for i in self.side.ancestry(call) if i in self.shared), None)
