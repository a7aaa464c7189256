"""The ops' shapes for a compiler, and their autograd formulas.

A gather and its backward are linear, and each is the other's derivative.
"""

from typing import Any

import torch
from torch import Tensor

from ._call import call, register_fake
from ._kernels import Gradients, register_gradients
from ._ops import ops


def _register(gather: Any, backward: Any, parts: int) -> Any:
    """Registers gather(table, *vectors, check) and backward(*grads, *vectors, rows)."""

    def empty_parts(table: Tensor, indices: Tensor, *others: Any) -> Any:
        shape = (indices.shape[0], table.shape[1] // parts)
        outputs = tuple(table.new_empty(shape) for _ in range(parts))
        return outputs if parts > 1 else outputs[0]

    def empty_table(*arguments: Any) -> Tensor:
        grad: Tensor = next(grad for grad in arguments[:parts] if grad is not None)
        return grad.new_empty(arguments[-1], parts * grad.shape[1])

    def save_gather(ctx: Any, table: Tensor, *others: Any) -> None:
        ctx.save_for_backward(*others[:-1])
        ctx.rows = table.shape[0]

    def table_grad(ctx: Any, *grads: Tensor | None) -> Gradients:
        vectors = ctx.saved_tensors
        return call(backward, (*grads, *vectors), ctx.rows), *[None] * (len(vectors) + 1)

    def save_backward(ctx: Any, *arguments: Any) -> None:
        ctx.save_for_backward(*arguments[parts:-1])

    def part_grads(ctx: Any, grad: Tensor) -> Gradients:
        gathered = call(gather, (grad, *ctx.saved_tensors), False)
        grads = gathered if parts > 1 else [gathered]
        return tuple(grads[i] if needed else None for i, needed in enumerate(ctx.needs_input_grad))

    register_fake(gather, empty_parts)
    torch.library.register_fake(backward, empty_table)
    register_gradients(gather, save_gather, table_grad)
    register_gradients(backward, save_backward, part_grads)
    return gather


ADALN_GATHER = _register(ops.adaln_row_gather.default, ops.adaln_row_gather_backward.default, 6)
GATHER = _register(ops.row_gather.default, ops.row_gather_backward.default, 1)
