"""All that the tool takes from the private names of torch's CUDA allocator and streams."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import torch

_C: Any = torch._C
# CUDA refuses what these do while any stream is being captured.
_WAITS = (
    *("_cuda_synchronize", "_accelerator_synchronizeDevice"),
    *("_cuda_emptyCache", "_accelerator_emptyCache"),
)
_THEIR_CALLERS = ("synchronize", "empty_cache")


def current_stream(device: int) -> int:
    stream: int = _C._cuda_getCurrentRawStream(device)
    return stream


def new_pool(device: int) -> tuple[Callable[[], AbstractContextManager[None]], Callable[[], None]]:
    """Returns a context in which this thread allocates from a new pool, and the pool's release.

    `torch.cuda.MemPool` would end the process if it were freed during a capture.
    """
    pool = device, torch.cuda.graph_pool_handle()
    release = partial(_C._cuda_releasePool, *pool)

    @contextmanager
    def allocating() -> Iterator[None]:
        _C._cuda_beginAllocateCurrentThreadToPool(*pool)
        try:
            yield
        finally:
            _C._cuda_endAllocateToPool(*pool)
            release()

    _C._cuda_beginAllocateCurrentThreadToPool(*pool)  # It counts as a use until the release.
    _C._cuda_endAllocateToPool(*pool)
    return allocating, release


@contextmanager
def holding_back_waits() -> Iterator[bool]:
    """Delays other threads' waits for the whole GPU until it ends. False if one has begun."""
    ended, thread = threading.Event(), threading.get_ident()
    originals = {name: getattr(_C, name) for name in _WAITS}

    def afterwards(name: str, *args: Any) -> Any:
        if threading.get_ident() == thread:
            return originals[name](*args)
        ended.wait()
        return synchronize(name, *args)

    def synchronize(name: str, *args: Any) -> Any:  # By this name, the next capture sees it.
        return getattr(_C, name)(*args)

    try:
        vars(_C).update({name: partial(afterwards, name) for name in _WAITS})
        yield not any(f.f_code.co_name in _THEIR_CALLERS for f in sys._current_frames().values())
    finally:
        vars(_C).update(originals)
        ended.set()
