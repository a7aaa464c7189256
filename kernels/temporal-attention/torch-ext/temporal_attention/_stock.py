"""The forward with no policy: the kernel that torch picks, and the log-sum-exp for our backward."""

from typing import Any

import torch
from torch import Tensor

from ._call import call
from ._ops import add_op_namespace_prefix, ops
from ._sdpa import (
    attention_choice,
    empty_like,
    empty_lse,
    laid_out_like,
    run_backend,
    sdpa,
    usual_backend,
)

_ALIGNMENT = 8  # Elements.


def stock_attention(
    q: Tensor, k: Tensor, v: Tensor, scale: float, portable: bool
) -> tuple[Tensor, Tensor]:
    """Returns what scaled_dot_product_attention does, and each row's log-sum-exp."""
    has_gaps = q.stride(3) != 1 or k.stride(3) != 1 or v.stride(3) != 1
    given = (q.contiguous(), k.contiguous(), v.contiguous()) if has_gaps else (q, k, v)
    backend = usual_backend(*given, None) if torch.compiler.is_compiling() else None
    options: tuple[object, ...] = [], scale, portable, backend
    out, lse = call(ops.stock_attention.default, (*given, None, None), *options)
    if not has_gaps:
        return out, lse
    # For channels with gaps torch takes its math backend. That gives the value, and the copies give
    # the gradients, which so do not depend on the layout.
    theirs = sdpa(q.detach(), k.detach(), v.detach(), scale=scale)
    return theirs - (out.detach() - out).nan_to_num(0), lse


def _run(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    """A compiled graph names the backend that it was traced with."""
    table, mask, _, scale, _, traced = options
    if table is not None or mask is not None:
        raise ValueError("stock_attention takes no bias and no mask")
    if q.numel() == 0:
        return empty_like(q, traced), empty_lse(q)
    with torch.autocast(q.device.type, enabled=False):
        given = (aligned(q), aligned(k), aligned(v)) if q.is_cuda else (q, k, v)
        backend = attention_choice(*given, scale=scale)
        if traced is not None and traced != usual_backend(q, k, v, None):
            backend = traced
        out, lse = run_backend(backend, *given, None, scale)
    if lse is None:
        lse = ops.attention.default(q, k, v, *options[:-1])[1]
    return out if traced is None else laid_out_like(q, out, traced), lse


def aligned(x: Tensor) -> Tensor:
    """Copies x unless its rows are contiguous and aligned, as torch's fused kernels need them."""
    steps = [stride for stride, size in zip(x.stride()[:3], x.shape, strict=False) if size > 1]
    whole_rows = x.stride(3) == 1 and all(step and step % _ALIGNMENT == 0 for step in steps)
    address = 0 if torch.compiler.is_compiling() else x.data_ptr()
    if whole_rows and address % (_ALIGNMENT * x.itemsize) == 0:
        return x
    return empty_like(x).copy_(x)


def register() -> None:
    torch.library.impl(add_op_namespace_prefix("stock_attention"), ["cpu", "cuda"], _run)
