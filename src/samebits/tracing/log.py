"""What has been recorded so far, and how that becomes a trace."""

from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from ..formats.trace import Call, Gradient, GradientKind, Trace, Value
from .values import Digests, Pending

H = TypeVar("H", bound=Hashable)
Settings = tuple[tuple[str, str], ...]


@dataclass(eq=False, slots=True)
class LoggedCall:
    """`weights` are shared by all the calls inside one call of the model."""

    module: str
    parent: "LoggedCall | None"
    settings: Settings
    weights: dict[str, Pending]
    inputs: dict[str, Pending]
    is_recomputed: bool
    outputs: dict[str, Pending] = field(default_factory=dict)
    edges: int = 0  # How many ways its own code has for passing a gradient back.
    has_children: bool = False


@dataclass(frozen=True, slots=True)
class LoggedGradient:
    call: LoggedCall
    kind: GradientKind
    name: str
    value: Pending
    sources: tuple[LoggedCall, ...] = ()


@dataclass(frozen=True)
class Log:
    environment: dict[str, str]
    digests: Digests
    calls: list[LoggedCall] = field(default_factory=list)
    gradients: list[LoggedGradient] = field(default_factory=list)

    def read_back(self) -> Trace:
        self.digests.read_back()
        values, settings = _Table[Value](), _Table[Settings]()
        weights = _Table[tuple[tuple[str, int], ...]]()

        def indexed(named: Mapping[str, Pending]) -> dict[str, int]:
            return {name: values.index(pending.value) for name, pending in named.items()}

        forward = [call for call in self.calls if not call.is_recomputed]
        place = {call: index for index, call in enumerate(forward)}
        drifted = self._place_recomputed(place)
        weights_of = {
            id(call.weights): weights.index(tuple(indexed(call.weights).items()))
            for call in forward
            if call.parent is None
        }
        calls = [
            Call(
                call.module,
                place[call.parent] if call.parent else None,
                settings.index(call.settings),
                weights_of[id(call.weights)],
                indexed(call.inputs),
                indexed(call.outputs),
            )
            for call in forward
        ]
        gradients = [
            Gradient(
                place[each.call],
                each.kind,
                each.name,
                values.index(each.value.value),
                tuple(sorted({place[source] for source in each.sources if source in place})),
            )
            for each in self.gradients
            if each.call in place
        ]
        return Trace(
            environment=self.environment,
            settings=tuple(map(dict, settings)),
            values=tuple(values),
            weights=tuple(map(dict, weights)),
            calls=tuple(calls),
            gradients=tuple(gradients),
            drifted=tuple(drifted),
        )

    def _place_recomputed(self, place: dict[LoggedCall, int]) -> list[int]:
        """Gives each the place of the call that it repeats. Returns the innermost that changed.

        A backward takes the later of two calls first, so that is how twins are told apart.
        """
        twins: dict[Hashable, list[LoggedCall]] = defaultdict(list)
        repeated: set[LoggedCall] = set()
        drifted: list[LoggedCall] = []
        for call in self.calls:
            by_inputs = call.module, _bytes_of(call.inputs)
            if not call.is_recomputed:
                twins[by_inputs].append(call)
                twins[call.module].append(call)
            elif found := twins[by_inputs] or twins[call.module]:
                original = next((c for c in reversed(found) if c not in repeated), found[-1])
                repeated.add(original)
                place[call] = place[original]
                outputs = _bytes_of(call.outputs)  # None, if the recomputation stopped early.
                if outputs and all(outputs != _bytes_of(each.outputs) for each in found):
                    drifted.append(call)
        parents = {call.parent for call in drifted}
        return [place[call] for call in drifted if call not in parents]


def _bytes_of(named: Mapping[str, Pending]) -> tuple[Value, ...]:
    return tuple(pending.value for pending in named.values())


class _Table(dict[H, int], Generic[H]):
    """Holds each item once, in order."""

    def index(self, item: H) -> int:
        return self.setdefault(item, len(self))
