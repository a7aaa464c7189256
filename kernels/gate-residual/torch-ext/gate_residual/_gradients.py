"""What the backward op needs saved, and how it is called."""

from typing import Any

from torch import Tensor

from ._kernels import gradients, register_gradients
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, y, gate, table, choice, ctx.round_once = inputs
    # With a frozen gate, y can be freed as soon as the forward has read it.
    ctx.save_for_backward(y if any(ctx.needs_input_grad[2:]) else None, gate, table, choice)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    tensors = grad, *ctx.saved_tensors
    return grad, *gradients("gate_residual", ctx.needs_input_grad[1:], tensors, ctx.round_once)


def register() -> None:
    register_gradients(ops.gate_residual.default, _save, _gradients)
