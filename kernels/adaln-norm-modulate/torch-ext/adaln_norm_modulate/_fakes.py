"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _forward(x: Tensor, *others: object) -> Tensor:
    return x.new_empty(x.shape)


def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, scale: Tensor, *others: object
) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(tensor.shape) for tensor in (x, weight, scale, scale))


def register() -> None:
    register_fake(ops.norm_modulate.default, _forward)
    torch.library.register_fake(ops.norm_modulate_backward.default, _backward)
