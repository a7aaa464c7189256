"""Compares our forward with torch's, before it first serves a kind of call in this process.

Another release of cuDNN may compute otherwise. A wrong order of a row's sum changes only a few
outputs in a million, so a trial has over four million.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ._choice import Call
from ._ops import ops
from ._private import sdpa, without_dispatch_modes, without_function_modes, without_transforms

_BATCH, _CHANNELS, _QUERIES, _KEYS = 3, 1536, 1400, 1333


class Kind(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    head_size: int
    mask_dtype: torch.dtype | None
    is_dense: bool


class Outcome(NamedTuple):
    """`hidden` is what torch adds for a False of the mask, which depends on its release."""

    against: str | None
    hidden: float = 0.0


_outcomes: dict[Kind, Outcome] = {}


def outcome_for(call: Call) -> Outcome:
    """For a call that torch gives to cuDNN."""
    mask_dtype = None if call.mask is None else call.mask.dtype
    is_dense = call.has_dense_mask or call.seen is not None
    kind = Kind(call.q.device, call.q.dtype, call.q.shape[3], mask_dtype, is_dense)
    if kind not in _outcomes:
        if torch.cuda.is_current_stream_capturing():
            return Outcome("its first call cannot be compared while a CUDA graph is captured")
        # Whatever records or transforms the caller's operations must not see these.
        with (
            without_function_modes(),
            without_dispatch_modes(),
            without_transforms(),
            torch.no_grad(),
            torch.autocast("cuda", enabled=False),
        ):
            _outcomes[kind] = _compare(kind, call.hidden)
    return _outcomes[kind]


def _compare(kind: Kind, usual: float) -> Outcome:
    generator = torch.Generator(kind.device).manual_seed(0)
    heads = _CHANNELS // kind.head_size

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=kind.device, dtype=kind.dtype)

    q, k, v = (
        normal(_BATCH, rows, heads, kind.head_size).transpose(1, 2)
        for rows in (_QUERIES, _KEYS, _KEYS)
    )
    mask = None
    if kind.mask_dtype:
        mask = _mask(normal(_BATCH, 1, _QUERIES if kind.is_dense else 1, _KEYS), kind.mask_dtype)
    expected = sdpa(q, k, v, mask).view(torch.int16)

    whole = None if mask is None else mask.expand(-1, heads, _QUERIES, -1)
    for hidden in (usual, -math.inf):
        out, _ = ops.attention_forward(q, k, v, whole, None, kind.head_size**-0.5, False, hidden)
        if torch.equal(out.view(torch.int16), expected):
            return Outcome(None, hidden)
    return Outcome("this release of cuDNN computes other bytes than our forward")


def _mask(entries: Tensor, dtype: torch.dtype) -> Tensor:
    """It has a hidden first tile, a tile of zeros, and queries that see no key."""
    entries[0, ..., :128] = -math.inf
    entries[0, ..., 256:384] = 0
    entries[2, :, :7] = -math.inf
    return entries > -1 if dtype == torch.bool else entries
