"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    q, k, cos, sin, *ctx.style, ctx.once, _ = inputs
    ctx.dtype = q.dtype
    ctx.set_materialize_grads(False)
    if any(ctx.needs_input_grad[2:4]):
        ctx.save_for_backward(cos, sin, q, k)
    else:  # Only the tables' gradients need q and k, and few tables are learned.
        ctx.save_for_backward(cos, sin)
        ctx.mark_non_differentiable(*(output[i] for i in (0, 1) if not ctx.needs_input_grad[i]))


def _gradients(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    cos, sin, *q_and_k = ctx.saved_tensors
    used = [grad is not None for grad in grads]

    def or_nothing(tensors: Sequence[Any]) -> list[Tensor]:
        """Replaces an output that was not used by a batch of no rows, which adds nothing."""
        return [tensors[i] if used[i] else tensors[1 - i][None][:0] for i in (0, 1)]

    of_inputs: Sequence[Tensor | None] = (None, None)
    of_tables = (None, None)
    if any(used) and any(ctx.needs_input_grad[:2]):
        tensors = (*or_nothing(grads), cos, sin)
        both = call(ops.rotate_backward.default, tensors, ctx.dtype, *ctx.style, ctx.once)
        of_inputs = [both[i] if used[i] else None for i in (0, 1)]
    if any(used) and q_and_k:
        tensors = (*or_nothing(grads), *or_nothing(q_and_k), cos)
        of_tables = call(ops.tables_backward.default, tensors, *ctx.style)
    return *of_inputs, *of_tables, *(None for _ in ctx.style), None, None


def register() -> None:
    torch.library.register_autograd(ops.rotate.default, _gradients, setup_context=_save)
    refuse_derivative(ops.rotate_backward.default)
    refuse_derivative(ops.tables_backward.default)
