"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    *tensors, ctx.eps = inputs
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    results = call(ops.qk_norm_rotary_backward.default, (*grads, *ctx.saved_tensors), ctx.eps)
    return *results, None, None, None


def register() -> None:
    torch.library.register_autograd(ops.qk_norm_rotary.default, _gradients, setup_context=_save)
    refuse_derivative(ops.qk_norm_rotary_backward.default)
