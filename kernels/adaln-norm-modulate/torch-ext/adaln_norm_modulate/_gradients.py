"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, _, scale, indices, ctx.eps = inputs
    ctx.save_for_backward(x, weight, scale, indices)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grads = call(ops.norm_modulate_backward.default, (grad, *ctx.saved_tensors), ctx.eps)
    return *grads, None, None


def register() -> None:
    torch.library.register_autograd(ops.norm_modulate.default, _gradients, setup_context=_save)
    refuse_derivative(ops.norm_modulate_backward.default)
