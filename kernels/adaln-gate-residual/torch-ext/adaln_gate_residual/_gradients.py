"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[1:])


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return grad, *call(ops.gate_residual_backward.default, (grad, *ctx.saved_tensors)), None


def register() -> None:
    torch.library.register_autograd(ops.gate_residual.default, _gradients, setup_context=_save)
    refuse_derivative(ops.gate_residual_backward.default)
