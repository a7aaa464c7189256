"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._checks import require_one_device
from ._ops import add_op_namespace_prefix


def _forward(q: Tensor, k: Tensor, *others: object) -> tuple[Tensor, Tensor]:
    require_one_device("qk_norm_rotary", q, k, *others)
    return q.new_empty(q.shape), k.new_empty(k.shape)


def _backward(q_grad: Tensor, k_grad: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in inputs[:4])


def register() -> None:
    op = add_op_namespace_prefix("qk_norm_rotary")
    torch.library.register_fake(op, _forward)
    torch.library.register_fake(f"{op}_backward", _backward)
