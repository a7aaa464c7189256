"""The tensors that every row op takes."""

import torch
from torch import Tensor, nn

from .interface import Call

PLAIN = (Tensor, nn.Parameter)
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
ARITHMETIC = ("add.Tensor", "mul.Tensor")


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
