"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._checks import require_one_device
from ._ops import add_op_namespace_prefix


def _forward(x: Tensor, *others: object) -> Tensor:
    require_one_device("norm_modulate", x, *others)
    return x.new_empty(x.shape)


def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, scale: Tensor, *others: object
) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(tensor.shape) for tensor in (x, weight, scale, scale))


def register() -> None:
    op = add_op_namespace_prefix("norm_modulate")
    torch.library.register_fake(op, _forward)
    torch.library.register_fake(f"{op}_backward", _backward)
