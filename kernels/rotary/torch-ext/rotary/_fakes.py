"""The shapes and strides of the ops' results, for torch.compile and meta tensors."""

from typing import Any

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _dense_like(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Allocates rows in the order in which x has them in memory, as in arguments.h."""
    placed = [axis for axis in range(x.dim() - 1) if x.shape[axis] != 1 and x.stride(axis) != 0]
    outermost_first: list[int] = []
    for axis in placed:
        ahead = sum(bool(x.stride(other) >= x.stride(axis)) for other in outermost_first)
        outermost_first.insert(ahead, axis)
    moved = dict(zip(placed, outermost_first, strict=True))
    order = [moved.get(axis, axis) for axis in range(x.dim())]
    return torch.empty_permuted(x.shape, order, dtype=dtype, device=x.device)


def _rotate(q: Tensor, k: Tensor, cos: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    if others[-1]:  # Contiguous.
        return cos.new_empty(q.shape), cos.new_empty(k.shape)
    return _dense_like(q, cos.dtype), _dense_like(k, cos.dtype)


def _rotate_backward(
    q_grad: Tensor, k_grad: Tensor, cos: Tensor, sin: Tensor, dtype: torch.dtype, *style: bool
) -> tuple[Tensor, Tensor]:
    return _dense_like(q_grad, dtype), _dense_like(k_grad, dtype)


def _tables_backward(
    q_grad: Tensor, k_grad: Tensor, q: Tensor, k: Tensor, cos: Tensor, *style: bool
) -> tuple[Tensor, Tensor]:
    return cos.new_empty(cos.shape), cos.new_empty(cos.shape)


def register() -> None:
    register_fake(ops.rotate.default, _rotate)
    torch.library.register_fake(ops.rotate_backward.default, _rotate_backward)
    torch.library.register_fake(ops.tables_backward.default, _tables_backward)
    register_fake(ops.rotate_into.default, lambda *arguments: None)
