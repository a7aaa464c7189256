"""The forward with no policy: the kernel that torch picks, and the log-sum-exp for our backward."""

from typing import Any

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix, ops
from ._sdpa import empty_like, empty_lse, laid_out_like, with_lse

_ALIGNMENT = 8  # Elements.


def _stock_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    table, mask, _, scale, _ = options
    if table is not None or mask is not None:
        raise ValueError("stock_attention takes no bias and no mask")
    if q.numel() == 0:
        return empty_like(q), empty_lse(q)
    with torch.autocast(q.device.type, enabled=False):
        out, lse = with_lse(aligned(q), aligned(k), aligned(v), scale)
    if lse is None:
        lse = ops.attention.default(q, k, v, *options)[1]
    return laid_out_like(q, out), lse


def aligned(x: Tensor) -> Tensor:
    """For any other layout torch would make an N x N matrix, or fail."""
    steps = [stride for stride, size in zip(x.stride()[:3], x.shape, strict=False) if size > 1]
    whole_rows = x.stride(3) == 1 and all(step and step % _ALIGNMENT == 0 for step in steps)
    address = 0 if torch.compiler.is_compiling() else x.data_ptr()
    if whole_rows and address % (_ALIGNMENT * x.itemsize) == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)


def register() -> None:
    torch.library.impl(
        add_op_namespace_prefix("stock_attention"), ["cpu", "cuda"], _stock_attention
    )
