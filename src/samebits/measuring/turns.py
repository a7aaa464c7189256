"""Stock and patched runs in turns, so that a drift in the machine reaches both alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median
from typing import Any

import torch

from ..errors import SamebitsError
from ..patching import patch, unpatch
from ..patching.binding import binding_of
from ..patching.families import has_package
from ..patching.swaps import temporarily_unpatched
from ..patching.target import Target
from .backend import Backend
from .replay import Cost, Replay
from .request import Request
from .result import Component, Measurement
from .state import State, refuse_caches
from .values import count_unlike, relative_error

# The timing ends at the first of these that is reached: so many turns, and so many ms in them.
_ENOUGH = ((1, 30_000), (5, 1_000), (50, 0))
_TURNS_ON_EVERY_RANK = 3  # Ranks that went by their own clocks could wait for each other for good.


class _Patch:
    """Switches between stock code and the patch that a model or a pipeline has."""

    def __init__(self, given: Any, target: Target) -> None:
        self._given, self._modules = given, target.modules()

    @contextmanager
    def stock(self) -> Iterator[Any]:
        with temporarily_unpatched(self._modules):
            yield self._given

    @contextmanager
    def ours(self) -> Iterator[Any]:
        yield self._given


def measure_in_turns(
    given: Any, target: Target, args: Sequence[Any], inputs: Mapping[str, Any]
) -> Measurement:
    # A request begins afresh, whatever its models keep from one step to the next.
    stateless = {} if target.is_pipeline else target.modules()
    refuse_caches(stateless)
    with ExitStack() as afterwards:
        sides = _sides(given, target, afterwards)
        replay = (
            Request(given, target.components, (args, inputs))
            if target.is_pipeline
            else Replay.of(given, (args, inputs))
        )
        afterwards.callback(replay.put_back)
        result = _take_turns(replay, sides, stateless)
        if not isinstance(sides, Backend):
            return replace(result, unpatched=_with_no_layer(target, result.components))
    ran = result.components if target.is_pipeline else sides.compiled
    return replace(result, compiled={name: sides.compiled[name] for name in ran})


def _with_no_layer(target: Target, components: Iterable[str]) -> tuple[str, ...]:
    return tuple(n for n in components if not any(map(binding_of, target.modules(n).values())))


def _sides(given: Any, target: Target, afterwards: ExitStack) -> _Patch | Backend:
    if not any(map(binding_of, target.modules().values())):
        if target.components and not has_package(target):
            return Backend(given, target)
        patch(given)
        afterwards.callback(unpatch, given)
    return _Patch(given, target)


def _take_turns(
    replay: Replay, sides: _Patch | Backend, stateless: Mapping[str, Any]
) -> Measurement:
    def run(model: Any, side: str) -> tuple[int, Cost]:
        outputs, cost = replay.run(model, side)
        return count_unlike(outputs, expected), cost

    ours = "compiled" if isinstance(sides, Backend) else "patched"
    with sides.stock() as model:
        at_first = State(stateless)
        expected, _ = replay.run(model, "stock")
        settled = State(stateless)  # A first call may set things up, such as a rotary table.
        stock = [run(model, "stock")]
        if name := settled.changed():
            at_first.put_back()
            raise SamebitsError(
                f"{name} changes with every call, so no two runs are alike; "
                "turn off the model's cache, or call model.eval()"
            )
        if stock[0][0] and replay.draws.start_repeating():
            expected, _ = replay.run(model, "stock")
            stock = [run(model, "stock")]
    with sides.ours() as model:
        outputs, _ = replay.run(model, ours)
        differ_at_first = count_unlike(outputs, expected)
        error = relative_error(outputs, expected) if differ_at_first else 0.0
        del outputs
        patched = [run(model, ours)]
    while not _is_enough(len(stock), sum(cost.ms for _, cost in stock + patched)):
        with sides.stock() as model:
            stock.append(run(model, "stock"))
        with sides.ours() as model:
            patched.append(run(model, ours))
    stock_costs, patched_costs = ([cost for _, cost in runs] for runs in (stock, patched))
    return Measurement(
        differ=max(differ_at_first, *(count for count, _ in patched)),
        stock_differ=max(count for count, _ in stock),
        elements=sum(tensor.numel() for tensor in expected.values()),
        stock_ms=median(cost.ms for cost in stock_costs),
        patched_ms=median(cost.ms for cost in patched_costs),
        runs=len(stock),
        error=error,
        components=_components(stock_costs, patched_costs),
        stock_peak_bytes=_peak(stock_costs),
        patched_peak_bytes=_peak(patched_costs),
    )


def _is_enough(turns: int, spent_ms: float) -> bool:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return turns >= _TURNS_ON_EVERY_RANK
    return any(turns >= least and spent_ms >= ms for least, ms in _ENOUGH)


def _components(stock: Sequence[Cost], patched: Sequence[Cost]) -> dict[str, Component]:
    def ms(name: str, costs: Sequence[Cost]) -> float:
        return median(sum(cost.components.get(name, ()), 0.0) for cost in costs)

    calls = {**patched[0].components, **stock[0].components}
    return {
        name: Component(len(each), ms(name, stock), ms(name, patched))
        for name, each in calls.items()
    }


def _peak(costs: Sequence[Cost]) -> int | None:
    return max((cost.peak_bytes for cost in costs if cost.peak_bytes is not None), default=None)
