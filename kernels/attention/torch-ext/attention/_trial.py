"""Compares our forward with torch's, before it first serves a kind of call in this process.

Another release of cuDNN may compute otherwise. A wrong order of a row's sum changes only a few
outputs in a million, so a trial has over four million. It draws from a generator of its own, and
changes no setting but those of its own thread.
"""

import math

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from ._choice import Call, backend_for, is_dense, why_not_forward
from ._ops import ops
from ._sdpa import (
    CUDNN,
    HIDDEN,
    attention_choice,
    run_backend,
    sdpa,
    without_dispatch_modes,
    without_function_modes,
)

# The reason against our forward, and what torch adds for a False of the mask.
Outcome = tuple[str | None, float]

_BATCH, _CHANNELS, _QUERIES, _KEYS = 3, 1536, 1400, 1333
_OTHER_BACKEND = {
    backend.value: f"torch chooses its {name} backend, and our forward is cuDNN's"
    for name, backend in SDPBackend.__members__.items()
}

_outcomes: dict[tuple[object, ...], Outcome] = {}


def decide(call: Call, even_if_slower: bool) -> Outcome:
    """Says whether a call that our kernels can serve gets our forward."""
    q, k, v, mask, seen, scale = call
    if reason := why_not_forward(call, even_if_slower):
        return reason, HIDDEN[q.dtype]
    backend = attention_choice(q, k, v, scale=scale) if mask is None else backend_for(call)
    if backend != CUDNN:
        return _OTHER_BACKEND[backend], HIDDEN[q.dtype]
    dense = mask is not None and (seen is not None or is_dense(mask))
    kind = q.device, q.dtype, q.shape[3], None if mask is None else mask.dtype, dense
    if kind not in _outcomes:
        if torch.cuda.is_current_stream_capturing():
            return "its first call is inside a CUDA graph's capture", HIDDEN[q.dtype]
        # Whatever records or transforms the caller's operations must not see these.
        with (
            without_function_modes(),
            without_dispatch_modes(),
            torch._C._DisableFuncTorch(),
            torch.no_grad(),
            torch.autocast("cuda", enabled=False),
        ):
            outcome = _compare(*kind)
        if outcome is None:
            return "another thread has just changed torch's backend", HIDDEN[q.dtype]
        _outcomes[kind] = outcome
    return _outcomes[kind]


def _compare(
    device: torch.device, dtype: torch.dtype, size: int, mask_dtype: torch.dtype | None, dense: bool
) -> Outcome | None:
    """Returns None if torch's function did not run cuDNN, so that nothing was learned."""
    generator = torch.Generator(device).manual_seed(0)
    heads, scale = _CHANNELS // size, size**-0.5

    def normal(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator, device=device, dtype=dtype)

    q, k, v = (
        normal(_BATCH, rows, heads, size).transpose(1, 2) for rows in (_QUERIES, _KEYS, _KEYS)
    )
    mask = None
    if mask_dtype:
        mask = _mask(normal(_BATCH, 1, _QUERIES if dense else 1, _KEYS), mask_dtype)
    expected = sdpa(q, k, v, mask)

    whole = None if mask is None else mask.expand(-1, heads, _QUERIES, -1)
    for hidden in (HIDDEN[dtype], -math.inf):
        out, _ = ops.attention_forward(q, k, v, whole, None, scale, False, hidden)
        if _same_bytes(out, expected):
            return None, hidden
    # In the second sample every query sees a key, so what False adds does not matter there.
    cudnn = run_backend(CUDNN, q, k, v, mask, scale)[0][1]
    if _same_bytes(out[1], cudnn) and not _same_bytes(expected[1], cudnn):
        return None
    return "this release of cuDNN computes other bytes than our forward", HIDDEN[dtype]


def _same_bytes(a: Tensor, b: Tensor) -> bool:
    return torch.equal(a.view(torch.int16), b.view(torch.int16))


def _mask(entries: Tensor, dtype: torch.dtype) -> Tensor:
    """Makes a mask with a hidden first tile, a tile of zeros, and queries that see no key."""
    entries[0, ..., :128] = -math.inf
    entries[0, ..., 256:384] = 0
    entries[2, :, :7] = -math.inf
    return entries > -1 if dtype == torch.bool else entries
