"""Clocks. Rivals are timed in turns, so that a drift in the machine reaches them all alike."""

import math
import random
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch

from ..formats.results import Ceiling, Times
from ..support.torch_private import stall_gpu

Call = Callable[[], object]

_LOOP_MS = 20
_FLUSH_BYTES = 256 * 2**20  # Several times any GPU's L2.
_HEAD_START_CYCLES = 2_000_000  # About 1 ms.


def device_times(calls: Mapping[str, Call], reps: int = 25) -> dict[str, Times]:
    """Times each call between two CUDA events, with L2 flushed and the call already queued."""
    flush = torch.empty(_FLUSH_BYTES, dtype=torch.uint8, device="cuda")

    def once(call: Call) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        flush.zero_()
        stall_gpu(_HEAD_START_CYCLES)
        start.record()
        call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    return _in_turns(calls, once, reps, warm_ups=3)


def wall_times(calls: Mapping[str, Call], device: torch.device) -> dict[str, Times]:
    """Times each call in a loop, so the slower of host and GPU sets the figure."""

    def once(call: Call) -> float:
        first = wall_ms(call, device)  # Wakes the threads that slept through a rival's turn.
        if first > _LOOP_MS:
            return first
        return wall_ms(call, device, loop=math.ceil(_LOOP_MS / wall_ms(call, device)))

    return _in_turns(calls, once, reps=7, warm_ups=1)


def wall_ms(call: Call, device: torch.device, loop: int = 1) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    for _ in range(loop):
        call()
    synchronize()
    return (time.perf_counter() - start) * 1e3 / loop


def measure_ceiling(kind: Ceiling, device: torch.device) -> float:
    """Returns the best GB/s that torch's plainest kernels reach with this kind of traffic."""
    on_gpu = device.type == "cuda"
    values = torch.empty(2**29 if on_gpu else 2**26, dtype=torch.float32, device=device)
    values.uniform_(generator=torch.Generator(device))
    source, target = values.chunk(2)
    candidates: dict[Ceiling, dict[str, Call]] = {
        "read": {"sum": values.sum, "max": values.max, "dot": lambda: source.dot(target)},
        "fill": {"fill": lambda: values.fill_(0.1)},
        "copy": {"copy": lambda: target.copy_(source)},
    }
    times = device_times(candidates[kind]) if on_gpu else wall_times(candidates[kind], device)
    return values.nbytes / min(found.p50 for found in times.values()) / 1e6


def _in_turns(
    calls: Mapping[str, Call], once: Callable[[Call], float], reps: int, warm_ups: int
) -> dict[str, Times]:
    """Times the calls in a new order each round.

    At its power limit, a GPU is faster after a lighter rival.
    """
    shuffled = partial(random.Random(0).sample, list(calls), len(calls))
    rounds = [{name: once(calls[name]) for name in shuffled()} for _ in range(warm_ups + reps)]
    return {name: Times.of([r[name] for r in rounds[warm_ups:]], warm_ups) for name in calls}
