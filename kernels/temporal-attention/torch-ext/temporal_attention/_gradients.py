"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._arguments import no_gradient
from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.mark_non_differentiable(output[1])
    ctx.options = inputs[5:]


def _gradients(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    grads = call(ops.attention_backward.default, (grad, *ctx.saved_tensors), *ctx.options)
    return *grads, *[None] * 5


def _refuse(name: str, ctx: Any, *grads: Tensor) -> None:
    raise no_gradient(name)


def register() -> None:
    for op in (ops.attention, ops.stock_attention):
        torch.library.register_autograd(op.default, _gradients, setup_context=_save)
    refuse_derivative(ops.attention_backward.default)
    for name in ("int8_attention", "sol_attention"):
        torch.library.register_autograd(getattr(ops, name).default, partial(_refuse, name))
