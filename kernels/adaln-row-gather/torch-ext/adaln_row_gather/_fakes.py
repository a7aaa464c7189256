"""The shapes of the ops' results, for torch.compile and meta tensors."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix


def _gather(parts: int, table: Tensor, *arguments: Any) -> Tensor | tuple[Tensor, ...]:
    *vectors, _check = arguments
    # One meta argument is enough to land here, and a real table would get unwritten results.
    for vector in vectors:
        if vector.device != table.device:
            raise ValueError(f"indices are on {vector.device}; expected {table.device}, like table")
    shape = (vectors[0].shape[0], table.shape[1] // parts)
    outputs = tuple(table.new_empty(shape) for _ in range(parts))
    return outputs if parts > 1 else outputs[0]


def _gather_backward(parts: int, *arguments: Any) -> Tensor:
    grad: Tensor = next(grad for grad in arguments[:parts] if grad is not None)
    return grad.new_empty(arguments[-1], parts * grad.shape[1])


def register() -> None:
    for name, parts in (("adaln_row_gather", 6), ("row_gather", 1)):
        op = add_op_namespace_prefix(name)
        torch.library.register_fake(op, partial(_gather, parts))
        torch.library.register_fake(f"{op}_backward", partial(_gather_backward, parts))
