"""What all the graphs that run on one CUDA stream share: their memory, and whose turn it is.

A graph's inputs are copied in just before it runs, and its outputs are copied out just after. So
nothing in its memory outlives a turn, and every graph can use the same addresses.
"""

import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ..support import cuda_private
from . import driver

MAX_LANES = 16
_LEAST_FREE = 2 << 30  # Nothing else can use the memory that graphs have taken.

_lanes: dict[tuple[int, int], "Lane"] = {}
_capturing = threading.Lock()


class NotNow(Exception):
    """Says why nothing can be captured at the moment."""


class _Pool:
    """Memory of torch's allocator, which goes back to it with the last graph."""

    def __init__(self, device: int) -> None:
        self.allocating, release = cuda_private.new_pool(device)
        weakref.finalize(self, release).atexit = False


def _is_ours(device: torch.device) -> bool:
    """Tells whether it is this thread's GPU, and nobody else is capturing there."""
    is_current = device.index == torch.cuda.current_device()
    return is_current and not torch.cuda.is_current_stream_capturing()


class Lane:
    def __init__(self, device: int, stream: int) -> None:
        self.turn = threading.Lock()
        self.copy = partial(driver.copy, stream=stream)
        self._device, self._stream = device, stream
        self._side = torch.cuda.ExternalStream(driver.new_stream(), device)
        self._pool: Callable[[], _Pool | None] = lambda: None
        self._workspaces = _Pool(device)

    @staticmethod
    def current(device: torch.device) -> "Lane | None":
        """Returns that of this thread's stream, or None inside someone else's capture."""
        if not _is_ours(device):
            return None
        key = device.index, cuda_private.current_stream(device.index)
        if key not in _lanes and len(_lanes) < MAX_LANES:
            _lanes.setdefault(key, Lane(*key))
        return _lanes.get(key)

    @staticmethod
    def mark(device: torch.device) -> Callable[[], bool] | None:
        """Returns a function that tells whether the GPU has done all that it was given so far."""
        if not _is_ours(device):
            return None
        event = torch.cuda.Event()
        event.record(torch.cuda.current_stream(device))
        return event.query

    @staticmethod
    def timed(run: Callable[[], Any]) -> tuple[Any, Callable[[], float | None]]:
        """Returns its result, and a function for the GPU's seconds, or None until it is through."""
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        result = run()
        end.record()
        return result, lambda: start.elapsed_time(end) / 1000 if end.query() else None

    def capture(self, enqueue: Callable[[], object]) -> Callable[[], None]:
        """Returns a function that launches what `enqueue` does."""
        free, total = torch.cuda.mem_get_info(self._device)
        allowed = total * torch.cuda.get_per_process_memory_fraction(self._device)
        if allowed < total:
            free = min(free, int(allowed) - torch.cuda.memory_reserved(self._device))
        if free < _LEAST_FREE:
            raise NotNow(f"less than {_LEAST_FREE >> 30} GiB of the GPU's memory is free")
        with _capturing, cuda_private.holding_back_waits() as is_clear:
            if not is_clear:
                raise NotNow("another thread is waiting for the whole GPU")
            pool = self._pool() or _Pool(self._device)
            self._pool = weakref.ref(pool)
            with torch.cuda.stream(self._side):
                self._give_cublas_its_workspaces()
                with pool.allocating():
                    graph = driver.Graph(enqueue, self._side.cuda_stream)
        return partial(self._launch, graph, pool)

    def _launch(self, graph: driver.Graph, kept: _Pool) -> None:
        graph.launch(self._stream)

    def _give_cublas_its_workspaces(self) -> None:
        """Puts them in memory that stays ours. torch keeps them for a stream, but may drop them."""
        with self._workspaces.allocating():
            x = torch.empty(16, 16, dtype=torch.float16, device=self._device)
            torch.addmm(x[0], x, x), torch.mm(x, x)
