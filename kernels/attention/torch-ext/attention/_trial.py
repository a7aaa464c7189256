"""Compares our forward with torch's, before it first serves a kind of call in this process.

A wrong order of a row's sum changes only a few outputs in a million, so a trial has over four
million. It changes no setting but those of its own thread.
"""

import functools
import math
from ctypes import c_float
from typing import NamedTuple

import torch
from torch import Tensor

from ._choice import Call, backend_to_equal, is_dense
from ._once import IN_CAPTURE, Once, is_capturing, normal_source, same_bytes
from ._ops import ops
from ._sdpa import FLASH, HIDDEN, run_backend, sdpa

_BATCH, _CHANNELS, _QUERIES, _KEYS, _GROUP = 3, 1536, 1400, 1333, 4
_TELLING_SCALE = 72**-0.5  # One for which `_is_telling` holds.


class Recipe(NamedTuple):
    """How our forward gets torch's bytes."""

    hidden: float  # What a False of the mask adds.
    as_flash: bool = False


def decide(call: Call, even_if_slower: bool) -> Recipe | str:
    """Returns our forward's recipe for a call that our kernels can serve, or why it is torch's."""
    backend = backend_to_equal(call, even_if_slower)
    if isinstance(backend, str):
        return backend
    q, k, _, mask, seen, scale, is_causal, _ = call
    masking = None if mask is None else (mask.dtype, seen is not None or is_dense(mask))
    _, heads, _, size = q.shape
    options = is_causal, heads != k.shape[1], scale is not None and _is_telling(float(scale))
    outcome = _once(backend, q.device, q.dtype, size, masking, *options)
    if outcome is None:
        return IN_CAPTURE if is_capturing() else "another thread has just changed torch's backend"
    return outcome


@functools.lru_cache(maxsize=64)
def _is_telling(scale: float) -> bool:
    """Says whether the scale's product with log2(e) shows if a backend has rounded that first."""
    factor, log2e = c_float(scale).value, math.log2(math.e)
    return c_float(factor * log2e).value != c_float(factor * c_float(log2e).value).value


def _compare(
    backend: int,
    device: torch.device,
    dtype: torch.dtype,
    size: int,
    masking: tuple[torch.dtype, bool] | None,
    is_causal: bool,
    is_grouped: bool,
    has_telling_scale: bool,
) -> Recipe | str | None:
    """Returns None if torch's function did not run that backend, so that nothing was learned.

    `masking` is the mask's dtype, and whether it differs between queries.
    """
    normal, heads = normal_source(device, dtype), _CHANNELS // size
    scale = _TELLING_SCALE if has_telling_scale else size**-0.5
    of_keys = _QUERIES if is_causal else _KEYS, heads // _GROUP if is_grouped else heads
    q, k, v = (
        normal(_BATCH, *sizes, size).transpose(1, 2)
        for sizes in ((_QUERIES, heads), of_keys, of_keys)
    )
    mask = None
    if masking:
        mask = _mask(normal(_BATCH, 1, _QUERIES if masking[1] else 1, _KEYS), masking[0])
    expected = sdpa(q, k, v, mask, is_causal=is_causal, scale=scale, enable_gqa=is_grouped)

    whole = None if mask is None else mask.expand(-1, heads, _QUERIES, -1)
    for hidden in (HIDDEN[dtype], -math.inf):
        recipe = Recipe(hidden, backend == FLASH)
        out, _ = ops.attention_forward(q, k, v, whole, None, scale, is_causal, False, *recipe)
        if same_bytes(out, expected):
            return recipe
    # In the second sample every query sees a key, so what False adds does not matter there.
    direct = run_backend(backend, q, k, v, mask, scale, is_causal)[0][1]
    if same_bytes(out[1], direct) and not same_bytes(expected[1], direct):
        return None
    return "this release of torch's backend computes other bytes than our forward"


def _mask(entries: Tensor, dtype: torch.dtype) -> Tensor:
    """Makes a mask with a hidden first tile, a tile of zeros, and queries that see no key."""
    entries[0, ..., :128] = -math.inf
    entries[0, ..., 256:384] = 0
    entries[2, :, :7] = -math.inf
    return entries > -1 if dtype == torch.bool else entries


_once = Once(_compare)
