"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.gate_first = inputs
    ctx.save_for_backward(x)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    return call(ops.swiglu_backward.default, (grad, *ctx.saved_tensors), ctx.gate_first), None


def register() -> None:
    torch.library.register_autograd(ops.swiglu.default, _gradients, setup_context=_save)
    refuse_derivative(ops.swiglu_backward.default)
