"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    q, k, cos, sin, *ctx.style, ctx.once = inputs
    ctx.dtype = q.dtype
    # Only the tables' gradients need q and k, and few tables are learned.
    ctx.save_for_backward(cos, sin, *((q, k) if any(ctx.needs_input_grad[2:4]) else ()))


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    cos, sin, *q_and_k = ctx.saved_tensors
    of_inputs = of_tables = (None, None)
    if any(ctx.needs_input_grad[:2]):
        backward = ops.rotate_backward.default
        of_inputs = call(backward, (*grads, cos, sin), ctx.dtype, *ctx.style, ctx.once)
    if q_and_k:
        of_tables = call(ops.tables_backward.default, (*grads, *q_and_k, cos), *ctx.style)
    return *of_inputs, *of_tables, *(None for _ in ctx.style), None


def register() -> None:
    torch.library.register_autograd(ops.rotate.default, _gradients, setup_context=_save)
    refuse_derivative(ops.rotate_backward.default)
    refuse_derivative(ops.tables_backward.default)
