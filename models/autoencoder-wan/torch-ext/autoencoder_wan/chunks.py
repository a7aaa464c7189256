"""Finds out how much of a video is still to come, which a decoder's arguments do not say."""

import inspect
from typing import Any

from ._steps.guards import AROUND_A_FORWARD, GLOBAL_HOOKS

_COUNTS = {"_decode": "num_frame", "_encode": "iter_"}  # Of the chunks, in each of stock's loops.
_PLUMBING = ("torch.nn.modules.module", "samebits.", f"{__package__}.")


def chunks_left(network: Any) -> int | None:
    """Counts those after this one, if the autoencoder's own loop has called the network.

    That loop clears the cache at its end, so nobody else sees it. Any other caller, such as one
    that streams a video, may go on from the cache, and so gets None.
    """
    if any(map(vars(network).get, AROUND_A_FORWARD)) or any(GLOBAL_HOOKS):
        return None
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith(_PLUMBING):
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__") != type(network).__module__:
        return None
    names = frame.f_locals
    clear = getattr(names.get("self"), "clear_cache", None)
    count, index = names.get(_COUNTS.get(frame.f_code.co_name, "")), names.get("i")
    if isinstance(names, dict):  # Before Python 3.13 it is a copy, which would keep tensors alive.
        names.clear()
    if getattr(clear, "__globals__", None) is not frame.f_globals or None in (count, index):
        return None
    return int(count - 1 - index)  # type: ignore[operator]
