"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _forward(q: Tensor, k: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    return q.new_empty(q.shape), k.new_empty(k.shape)


def _backward(q_grad: Tensor, k_grad: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:4])


def register() -> None:
    register_fake(ops.qk_norm_rotary.default, _forward)
    torch.library.register_fake(ops.qk_norm_rotary_backward.default, _backward)
