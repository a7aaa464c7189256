"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix


def _forward(x: Tensor, gate_first: bool) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // 2)


def _backward(grad: Tensor, x: Tensor, gate_first: bool) -> Tensor:
    return x.new_empty(x.shape)


def register() -> None:
    op = add_op_namespace_prefix("swiglu")
    torch.library.register_fake(op, _forward)
    torch.library.register_fake(f"{op}_backward", _backward)
