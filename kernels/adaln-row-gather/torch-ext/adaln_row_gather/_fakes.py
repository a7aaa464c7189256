"""The shapes of the ops' results, for torch.compile and meta tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _gather(
    parts: int, table: Tensor, indices: Tensor, *others: Any
) -> Tensor | tuple[Tensor, ...]:
    shape = (indices.shape[0], table.shape[1] // parts)
    outputs = tuple(table.new_empty(shape) for _ in range(parts))
    return outputs if parts > 1 else outputs[0]


def _gather_backward(parts: int, *arguments: Any) -> Tensor:
    grad: Tensor = next(grad for grad in arguments[:parts] if grad is not None)
    return grad.new_empty(arguments[-1], parts * grad.shape[1])


def register() -> None:
    for name, parts in (("adaln_row_gather", 6), ("row_gather", 1)):
        register_fake(getattr(ops, name).default, partial(_gather, parts))
        backward = getattr(ops, f"{name}_backward").default
        torch.library.register_fake(backward, partial(_gather_backward, parts))
