"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _forward(residual: Tensor, *others: Tensor) -> Tensor:
    return residual.new_empty(residual.shape)


def _backward(grad: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return y.new_empty(y.shape), gate.new_empty(gate.shape)


def register() -> None:
    register_fake(ops.gate_residual.default, _forward)
    torch.library.register_fake(ops.gate_residual_backward.default, _backward)
