"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix


def _part_count(tags: Tensor | None) -> int:
    return 1 if tags is None else 6


def _gather(table: Tensor, indices: Tensor, tags: Tensor | None, check: bool) -> list[Tensor]:
    # One meta argument is enough to land here, and a real table would get unwritten results.
    for vector in (indices, tags):
        if vector is not None and vector.device != table.device:
            raise ValueError(f"indices are on {vector.device}; expected {table.device}, like table")
    parts = _part_count(tags)
    return [table.new_empty(indices.shape[0], table.shape[1] // parts) for _ in range(parts)]


def _gather_backward(
    grads: list[Tensor], present: list[int], indices: Tensor, tags: Tensor | None, rows: int
) -> Tensor:
    return grads[0].new_empty(rows, _part_count(tags) * grads[0].shape[1])


def register() -> None:
    torch.library.register_fake(add_op_namespace_prefix("gather"), _gather)
    torch.library.register_fake(add_op_namespace_prefix("gather_backward"), _gather_backward)
