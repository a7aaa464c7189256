"""Stock and patched runs in turns, so that a drift in the machine reaches both alike."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from statistics import median
from typing import Any

import torch

from ..errors import SamebitsError
from ..patching import patch, unpatch
from ..patching.binding import binding_of
from ..patching.swaps import temporarily_unpatched
from .replay import Replay
from .result import Measurement
from .state import State, refuse_caches
from .values import count_unlike, relative_error

# The timing ends at the first of these that is reached: so many turns, and so many ms in them.
_ENOUGH = ((1, 30_000), (5, 1_000), (50, 0))
_TURNS_ON_EVERY_RANK = 3  # Ranks that went by their own clocks could wait for each other for good.


def measure_in_turns(model: Any, args: Sequence[Any], inputs: Mapping[str, Any]) -> Measurement:
    modules = dict(model.named_modules())
    refuse_caches(modules)
    with ExitStack() as afterwards:
        if not any(map(binding_of, modules.values())):
            patch(model)
            afterwards.callback(unpatch, model)
        replay = Replay(model, args, inputs)
        afterwards.callback(replay.draws.rewind)
        return _take_turns(replay, modules)


def _take_turns(replay: Replay, modules: Mapping[str, Any]) -> Measurement:
    def run() -> tuple[int, float]:
        outputs, ms = replay.run()
        return count_unlike(outputs, expected), ms

    with temporarily_unpatched(modules):
        at_first = State(modules)
        expected, _ = replay.run()
        settled = State(modules)  # A first call may set things up, such as a rotary table.
        stock = [run()]
        if name := settled.changed():
            at_first.put_back()
            raise SamebitsError(
                f"{name} changes with every call, so no two runs are alike; "
                "turn off the model's cache, or call model.eval()"
            )
        if stock[0][0] and replay.draws.start_repeating():
            expected, _ = replay.run()
            stock = [run()]
    outputs, _ = replay.run()
    differ_at_first, error = count_unlike(outputs, expected), relative_error(outputs, expected)
    del outputs
    patched = [run()]
    while not _is_enough(len(stock), sum(ms for _, ms in stock + patched)):
        with temporarily_unpatched(modules):
            stock.append(run())
        patched.append(run())
    return Measurement(
        differ=max(differ_at_first, *(count for count, _ in patched)),
        stock_differ=max(count for count, _ in stock),
        elements=sum(tensor.numel() for tensor in expected.values()),
        stock_ms=median(ms for _, ms in stock),
        patched_ms=median(ms for _, ms in patched),
        runs=len(stock),
        error=error,
    )


def _is_enough(turns: int, spent_ms: float) -> bool:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return turns >= _TURNS_ON_EVERY_RANK
    return any(turns >= least and spent_ms >= ms for least, ms in _ENOUGH)
