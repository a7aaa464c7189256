"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._checks import require_one_device
from ._ops import add_op_namespace_prefix


def _forward(residual: Tensor, *others: Tensor) -> Tensor:
    require_one_device("gate_residual", residual, *others)
    return residual.new_empty(residual.shape)


def _backward(grad: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
    return y.new_empty(y.shape), gate.new_empty(gate.shape)


def register() -> None:
    op = add_op_namespace_prefix("gate_residual")
    torch.library.register_fake(op, _forward)
    torch.library.register_fake(f"{op}_backward", _backward)
