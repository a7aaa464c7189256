"""Compares a fusion with stock code, before it first serves a kind of call in this process.

`kernelize` checks nothing, and another GPU or torch may add or round otherwise. The trial draws
values from a generator of its own, since those of a first call may be all zeros.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor

Operand = tuple[Sequence[int], torch.dtype]

_ROWS = 256  # Another order of a sum shows in only some rows.
_verdicts: dict[Hashable, str | None] = {}


def why_not_equal(
    kind: Hashable,
    device: torch.device,
    operands: Sequence[Operand],
    fused: Callable[..., Any],
    stock: Callable[..., Any],
) -> str | None:
    """Says why `fused` may not stand for `stock`. They run only in a kind's first call."""
    if (key := (kind, device)) not in _verdicts:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            return "its first call is inside a CUDA graph's capture"
        with torch.no_grad():
            is_equal = _agree(device, operands, fused, stock)
        _verdicts[key] = None if is_equal else "the op has other bytes than stock code here"
    return _verdicts[key]


def _agree(
    device: torch.device,
    operands: Sequence[Operand],
    fused: Callable[..., Any],
    stock: Callable[..., Any],
) -> bool:
    """Tries the operands' dtypes, and float32: a half type hides most changes in a sum's order."""
    generator = torch.Generator(device).manual_seed(0)
    in_float32 = [(shape, torch.float32) for shape, _ in operands]
    rounds = math.ceil(_ROWS / math.prod(operands[0][0][:-1]))
    for each in [operands, in_float32] * rounds:
        tensors = [
            torch.empty(shape, dtype=dtype, device=device).normal_(std=3, generator=generator)
            for shape, dtype in each
        ]
        expected = _results(stock(*tensors))
        if not all(map(_same_bytes, _results(fused(*tensors)), expected)):
            return False
    return True


def _results(returned: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [returned] if isinstance(returned, Tensor) else returned


def _same_bytes(a: Tensor, b: Tensor) -> bool:
    raw = (x.contiguous().view(torch.uint8) for x in (a, b))
    return a.dtype == b.dtype and torch.equal(*raw)
