"""Autograd. A gather and its backward are linear, and each is the other's derivative.

The formulas are registered on the ops themselves, so a traced or exported graph keeps them.
"""

from typing import Any

import torch
from torch import Tensor

from ._call import call
from ._ops import ops

Grads = tuple[Tensor | None, ...]


def _differentiate(gather: Any, gather_backward: Any, parts: int) -> None:
    """For gather(table, *vectors, check) and gather_backward(*grads, *vectors, rows)."""

    def save_gather(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        table, *vectors, _ = inputs
        ctx.save_for_backward(*vectors)
        ctx.rows = table.shape[0]
        ctx.set_materialize_grads(False)

    def table_grad(ctx: Any, *grads: Tensor | None) -> Grads:
        vectors = ctx.saved_tensors
        any_given = any(grad is not None for grad in grads)
        grad = call(gather_backward, (*grads, *vectors), ctx.rows) if any_given else None
        return grad, *(None for _ in vectors), None

    def save_backward(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.save_for_backward(*inputs[parts:-1])

    def part_grads(ctx: Any, grad: Tensor) -> Grads:
        gathered = call(gather, (grad, *ctx.saved_tensors), False)
        grads = dict(enumerate(gathered if parts > 1 else [gathered]))
        return tuple(grads[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))

    torch.library.register_autograd(gather, table_grad, setup_context=save_gather)
    torch.library.register_autograd(gather_backward, part_grads, setup_context=save_backward)


def register() -> None:
    _differentiate(ops.adaln_row_gather.default, ops.adaln_row_gather_backward.default, parts=6)
    _differentiate(ops.row_gather.default, ops.row_gather_backward.default, parts=1)
