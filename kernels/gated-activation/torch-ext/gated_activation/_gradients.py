"""What the backward op needs saved, and how it is called."""

from typing import Any

from torch import Tensor

from ._kernels import gradients, register_gradients
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, value, _, ctx.activation = inputs
    ctx.save_for_backward(x, value)


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x, value), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_prefix, rest = grad.split([grad.shape[2] - x.shape[2], x.shape[2]], 2)
    found = gradients("gated_activation", needs[:2], (rest, x, value), ctx.activation)
    return *found, of_prefix if needs[2] else None, None


def register() -> None:
    register_gradients(ops.gated_activation.default, _save, _gradients)
