"""The tensors that every row op takes."""

from math import gcd

import torch
from torch import Tensor, nn

from .interface import Call

PLAIN = (Tensor, nn.Parameter)
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
ARITHMETIC = ("add.Tensor", "mul.Tensor")
_WIDEST = torch.complex128


def why_not_op(call: Call, op: str, x: Tensor, *others: Tensor) -> str | None:
    """Says why the op cannot run on these tensors, which it needs in one dtype on one device."""
    dtype, device = x.dtype, x.device
    for each in (x, *others):
        if type(each) not in PLAIN:
            return "a tensor is of a subclass"
        if each.dtype != dtype or dtype not in DTYPES:
            return "the dtypes are not all bfloat16, all float16 or all float32"
        if each.device != device or not (x.is_cuda or x.is_cpu):
            return "the tensors are not all on the CPU or on one CUDA GPU"
    return call.refused[x.is_cuda].get(op)


def copy_into(target: Tensor, source: Tensor) -> None:
    """Copies between tensors of one dtype, with no gradient. The source may broadcast.

    Between strided tensors torch moves one element per load, so this makes the elements 16 bytes.
    """
    count = _WIDEST.itemsize // source.element_size()
    for each in (target, source):
        *strides, step = each.stride()
        if step != 1 or gcd(*strides, each.shape[-1], each.storage_offset()) % count:
            target.copy_(source)
            return
    target.view(_WIDEST).copy_(source.view(_WIDEST))


def repeated(x: Tensor, times: int) -> Tensor:
    """Repeats each head of (B, S, heads, head size), as `repeat_interleave` does."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or type(x) is not Tensor:
        return x.repeat_interleave(times, dim=2)
    out = x.new_empty(*x.shape[:3], times, x.shape[3])
    copy_into(out, x.unsqueeze(3))
    return out.flatten(2, 3)
