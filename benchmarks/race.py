"""Times the contenders of one row by the wall clock, and compares their bytes with stock's."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

import torch
from torch import Tensor

from samebits.bench.agreement import unlike_bytes
from samebits.bench.timing import wall_ms
from samebits.support.nested import leaves
from samebits.verify.outcome import summary

from .results import PATCHED, REPLAYED, STOCK, Figures

Call = Callable[[], object]
Outputs = dict[str, Tensor]

_WARM_UPS = 4
_LONG_MS = 1500  # A call so long needs no graph, and evens out the GPU's clock by itself.


@dataclass(frozen=True)
class Settings:
    """How every row runs.

    Attributes:
        backend: That of torch.compile.
        without: The peers to leave out.
        turn_ms: A contender's turn is as many calls as take so long, and at least one.
        shared: A model's blocks share their weights' memory.
    """

    device: torch.device
    tiny: bool
    backend: str
    without: Collection[str]
    turns: int
    turn_ms: float
    shared: bool = False


def race(makers: Mapping[str, Callable[[], Call]], settings: Settings) -> dict[str, Figures]:
    """Makes each contender's call, and times them in turns. Stock must come first."""
    figures: dict[str, Figures] = {}
    calls: dict[str, Call] = {}
    for name, make in makers.items():
        if name in settings.without:
            continue
        with excusing_a_peer(name, figures):
            call = make()
            call()
            calls[name] = call
    return figures | _timed(calls, settings)


@contextmanager
def excusing_a_peer(name: str, figures: dict[str, Figures]) -> Iterator[None]:
    """Notes why a peer cannot run, and lets the row go on. A row needs stock and the patch."""
    try:
        yield
    except Exception as error:
        if name in (STOCK, PATCHED):
            raise
        figures[name] = Figures(missing=summary(error))


def outputs_of(returned: object) -> Outputs:
    """Copies the tensors to the host, where they add to no peak."""
    found = {path: x for path, x in leaves(returned) if isinstance(x, Tensor)}
    return {path: x.detach().to("cpu", copy=True) for path, x in found.items()}


def compared(ms: float, peak_bytes: int | None, outputs: Outputs, expected: Outputs) -> Figures:
    if not (expected and all(x.isfinite().all() for x in expected.values())):
        raise ValueError("stock's outputs are absent or not finite, so equal bytes prove nothing")
    differ, size = unlike_bytes(outputs, expected)
    return Figures(ms=ms, peak_bytes=peak_bytes, differing_bytes=differ, output_bytes=size)


def reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def peak(device: torch.device) -> int | None:
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None


def _timed(calls: Mapping[str, Call], settings: Settings) -> dict[str, Figures]:
    """Times long calls once. The others take turns, and their bytes are those of a later call."""
    figures = _once_each(calls, settings.device)
    times = {name: each.ms or 0 for name, each in figures.items()}
    if min(times.values()) >= _LONG_MS:
        return figures
    times, figures = _in_turns(calls, times, settings), _once_each(calls, settings.device)
    return {name: each.model_copy(update={"ms": times[name]}) for name, each in figures.items()}


def _once_each(calls: Mapping[str, Call], device: torch.device) -> dict[str, Figures]:
    found: dict[str, tuple[float, int | None, Outputs]] = {}
    returned: list[object] = []

    def keeping(call: Call) -> None:
        returned.append(call())

    for name, call in calls.items():
        reset_peak(device)
        ms = wall_ms(partial(keeping, call), device)
        peak_bytes = None if name == REPLAYED else peak(device)  # A graph has its own pool.
        found[name] = ms, peak_bytes, outputs_of(returned.pop())
    return {name: compared(*each, expected=found[STOCK][2]) for name, each in found.items()}


def _in_turns(
    calls: Mapping[str, Call], earlier: Mapping[str, float], settings: Settings
) -> dict[str, float]:
    """Returns each one's median. `earlier` has the time of its last call.

    A turn's calls are back to back: the host waits for the GPU only after the last. At its power
    limit a GPU is faster after a lighter load, such as stock's. So stock has all its turns first,
    and the others go back and forth.
    """
    loops = {name: _warm_up(name, call, earlier[name], settings) for name, call in calls.items()}
    _, *others = calls
    order = [STOCK] * settings.turns
    for _ in range(settings.turns):
        others.reverse()
        order += others
    times = {name: list[float]() for name in calls}
    for name in order:
        times[name].append(wall_ms(calls[name], settings.device, loops[name]))
    return {name: median(each) for name, each in times.items()}


def _warm_up(name: str, call: Call, ms: float, settings: Settings) -> int:
    """Returns how many calls fill a turn.

    A call that fills one alone is warm once its time has settled. A patch's is not, since it may
    yet capture graphs.
    """
    for _ in range(_WARM_UPS):
        before, ms = ms, wall_ms(call, settings.device)
        if name != PATCHED and ms > settings.turn_ms and math.isclose(ms, before, rel_tol=0.03):
            break
    return max(math.ceil(settings.turn_ms / ms), 1)
