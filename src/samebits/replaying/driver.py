"""CUDA graphs, through the driver.

torch's own class would put the default generator into a state in which no other thread can draw,
and leaves it there if a capture fails.
"""

import ctypes
import weakref
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

_NON_BLOCKING, _RELAXED = 1, 2  # So that a capture forbids nothing on other streams.


@cache
def _driver() -> Any:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuGraphLaunch.argtypes = c_void_p, c_void_p
    driver.cuMemcpyDtoDAsync_v2.argtypes = c_void_p, c_void_p, c_size_t, c_void_p
    return driver


def _check(status: int) -> None:
    if status:
        text = ctypes.c_char_p()
        _driver().cuGetErrorString(status, byref(text))
        raise RuntimeError(f"CUDA error {status}: {(text.value or b'').decode()}")


def new_stream() -> int:
    """Makes one that nobody else has. torch's are shared, since it hands out the same few."""
    stream = c_void_p()
    _check(_driver().cuStreamCreate(byref(stream), _NON_BLOCKING))
    assert stream.value
    return stream.value


def copy(target: int, source: int, size: int, stream: int) -> None:
    if status := _driver().cuMemcpyDtoDAsync_v2(target, source, size, stream):
        _check(status)


class Graph:
    """The work that `enqueue` puts on a stream. None of it runs until a launch."""

    def __init__(self, enqueue: Callable[[], object], stream: int) -> None:
        driver, graph, self._ready = _driver(), c_void_p(), c_void_p()
        try:
            try:
                _check(driver.cuStreamBeginCapture_v2(c_void_p(stream), _RELAXED))
                enqueue()
            finally:
                status = driver.cuStreamEndCapture(c_void_p(stream), byref(graph))
            _check(status)
            _check(driver.cuGraphInstantiateWithFlags(byref(self._ready), graph, c_uint64(0)))
        finally:
            if graph:
                driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._ready).atexit = False

    def launch(self, stream: int) -> None:
        _check(_driver().cuGraphLaunch(self._ready, stream))
