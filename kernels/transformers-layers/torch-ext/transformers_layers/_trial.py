"""Compares a fusion with stock code, before it first serves a kind of call in this process.

`kernelize` checks nothing, and another GPU or torch may add or round otherwise. The trial draws
values from a generator of its own, since those of a first call may be all zeros.
"""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence

import torch
from torch import Tensor

ROWS = 256  # Another order of a sum shows in only some rows.

_verdicts: dict[Hashable, str | None] = {}


def why_not_equal(
    kind: Hashable,
    like: Tensor,
    shapes: Sequence[tuple[int, ...]],
    fused: Callable[..., Tensor],
    stock: Callable[..., Tensor],
) -> str | None:
    """Says why `fused` may not stand for `stock`, on operands with the dtype and device of `like`.

    They run only in a kind's first call.
    """
    if (key := (kind, like.dtype, like.device)) not in _verdicts:
        if like.is_cuda and torch.cuda.is_current_stream_capturing():
            return "its first call is inside a CUDA graph's capture"
        with torch.no_grad():
            is_equal = all(_same_bytes(fused(*x), stock(*x)) for x in _operands(like, shapes))
        _verdicts[key] = None if is_equal else "the op has other bytes than stock code here"
    return _verdicts[key]


def _operands(like: Tensor, shapes: Sequence[tuple[int, ...]]) -> Iterator[list[Tensor]]:
    """Draws them in float32 too, since a half type hides most changes in a sum's order."""
    generator = torch.Generator(like.device).manual_seed(0)
    for dtype in [like.dtype, torch.float32] * math.ceil(ROWS / shapes[0][0]):
        blank = (like.new_empty(shape, dtype=dtype) for shape in shapes)
        yield [x.normal_(std=3, generator=generator) for x in blank]


def _same_bytes(a: Tensor, b: Tensor) -> bool:
    return a.dtype == b.dtype and torch.equal(a.view(torch.uint8), b.view(torch.uint8))
