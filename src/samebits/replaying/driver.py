"""CUDA graphs, through the driver.

torch's own class would put the default generator into a state in which no other thread can draw,
and leaves it there if a capture fails.
"""

import ctypes
import weakref
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint64, c_void_p
from functools import cache
from typing import Any

from .layout import Unknown

Spans = Sequence[tuple[int, int]]  # Each is an address and a number of bytes.

_NON_BLOCKING, _RELAXED = 1, 2  # So that a capture forbids nothing on other streams.
_Copy = c_uint64 * 25  # The words of CUDA_MEMCPY3D. The last three are its extents.
_SOURCE_KIND, _SOURCE, _TARGET_KIND, _TARGET = 4, 6, 15, 17
_ON_DEVICE = 2


@cache
def _driver() -> Any:
    driver = ctypes.CDLL("libcuda.so.1")
    driver.cuGraphLaunch.argtypes = c_void_p, c_void_p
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


class Graph:
    """The work that `enqueue` puts on a stream. None of it runs until a launch.

    `enqueue` returns the spans that this work reads, and those that it leaves its results in. Their
    copies are nodes of the graph, between which the GPU waits less than between launches.
    """

    def __init__(self, enqueue: Callable[[], tuple[Spans, Spans]], stream: int) -> None:
        driver, work, self._whole, self._ready = _driver(), c_void_p(), c_void_p(), c_void_p()
        _check(driver.cuGraphCreate(byref(self._whole), 0))
        weakref.finalize(self, driver.cuGraphDestroy, self._whole).atexit = False
        try:
            try:
                _check(driver.cuStreamBeginCapture_v2(c_void_p(stream), _RELAXED))
                inputs, outputs = enqueue()
            finally:
                status = driver.cuStreamEndCapture(c_void_p(stream), byref(work))
            _check(status)
            self._context, self._last = c_void_p(), c_void_p()
            _check(driver.cuCtxGetCurrent(byref(self._context)))
            self._copies = [self._add_copy(*span, _SOURCE) for span in inputs]
            self._add(driver.cuGraphAddChildGraphNode, work)
            self._copies += [self._add_copy(*span, _TARGET) for span in outputs]
        finally:
            if work:
                driver.cuGraphDestroy(work)
        _check(driver.cuGraphInstantiateWithFlags(byref(self._ready), self._whole, c_uint64(0)))
        weakref.finalize(self, driver.cuGraphExecDestroy, self._ready).atexit = False

    def launch(self, addresses: Sequence[int], stream: int) -> None:
        """Takes where each input comes from, and then where each result goes."""
        driver = _driver()
        for (node, copy, side), address in zip(self._copies, addresses, strict=True):
            if copy[side] != address:
                before, copy[side] = copy[side], address
                status = driver.cuGraphExecMemcpyNodeSetParams(
                    self._ready, node, copy, self._context
                )
                if status:
                    copy[side] = before
                    raise Unknown("a graph cannot copy the memory that its arguments are in")
        _check(driver.cuGraphLaunch(self._ready, stream))

    def _add_copy(self, address: int, size: int, side: int) -> tuple[c_void_p, Any, int]:
        """Adds a copy of the span to itself, of which each launch moves that side."""
        copy = _Copy()
        copy[_SOURCE_KIND] = copy[_TARGET_KIND] = _ON_DEVICE
        copy[_SOURCE] = copy[_TARGET] = address
        copy[-3:] = [size, 1, 1]
        return self._add(_driver().cuGraphAddMemcpyNode, copy, self._context), copy, side

    def _add(self, add_node: Any, *arguments: Any) -> c_void_p:
        before, self._last = self._last, c_void_p()
        after = byref(before) if before else None, c_size_t(bool(before))
        _check(add_node(byref(self._last), self._whole, *after, *arguments))
        return self._last
