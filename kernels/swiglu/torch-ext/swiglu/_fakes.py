"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _forward(x: Tensor, gate_first: bool) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // 2)


def _backward(grad: Tensor, x: Tensor, gate_first: bool) -> Tensor:
    return x.new_empty(x.shape)


def register() -> None:
    register_fake(ops.swiglu.default, _forward)
    torch.library.register_fake(ops.swiglu_backward.default, _backward)
