"""The forward with no policy: the kernel that torch picks, and the log-sum-exp for our backward."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from . import _torch
from ._layout import empty_like, empty_lse
from ._ops import add_op_namespace_prefix, ops

_ALIGNMENT = 8  # Elements.


def _stock_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    table, _, scale, _ = options
    if table is not None:
        raise ValueError("stock_attention takes no bias")
    if q.numel() == 0:
        return empty_like(q), empty_lse(q)
    with torch.autocast(q.device.type, enabled=False):
        out, lse = _run(*map(_aligned, (q, k, v)), scale=scale)
    if lse is None:
        lse = ops.attention.default(q, k, v, *options)[1]
    return _laid_out_like(q, out), lse.reshape(q.shape[:3]).contiguous()


def _run(q: Tensor, k: Tensor, v: Tensor, *, scale: float) -> tuple[Tensor, Tensor | None]:
    """scaled_dot_product_attention chooses and calls like this, but hides the second result."""
    choice = _torch.attention_choice(q, k, v, scale=scale)
    if choice == SDPBackend.CUDNN_ATTENTION.value:
        results = _torch.cudnn_attention(q, k, v, None, True, scale=scale)
    elif choice == SDPBackend.FLASH_ATTENTION.value and q.is_cuda:
        results = _torch.flash_attention(q, k, v, scale=scale)
    elif choice == SDPBackend.FLASH_ATTENTION.value:
        results = _torch.flash_attention_for_cpu(q, k, v, scale=scale)
    else:  # Not by the name in torch.nn.functional, which other libraries replace.
        return torch.ops.aten.scaled_dot_product_attention(q, k, v, scale=scale), None
    return results[0], results[1]


def _aligned(x: Tensor) -> Tensor:
    """For any other layout torch would make an N x N matrix, or fail."""
    steps = [stride for stride, size in zip(x.stride()[:3], x.shape, strict=False) if size > 1]
    whole_rows = x.stride(3) == 1 and all(step and step % _ALIGNMENT == 0 for step in steps)
    if whole_rows and x.data_ptr() % (_ALIGNMENT * x.itemsize) == 0:
        return x
    return x.clone(memory_format=torch.contiguous_format)


def _laid_out_like(q: Tensor, out: Tensor) -> Tensor:
    wanted = empty_like(q.new_empty_strided(q.shape, q.stride(), device="meta")).stride()
    pairs = zip(out.stride(), wanted, q.shape, strict=True)
    if all(found == stride or size == 1 for found, stride, size in pairs):
        return out.as_strided(q.shape, wanted).detach()  # Autograd restricts views.
    return empty_like(q).copy_(out)


def register() -> None:
    torch.library.impl(
        add_op_namespace_prefix("stock_attention"), ["cpu", "cuda"], _stock_attention
    )
