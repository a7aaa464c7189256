"""What the backward op needs saved, and how it is called."""

from typing import Any

from torch import Tensor

from ._kernels import gradients, register_gradients
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    if any(ctx.needs_input_grad[table] for table in (2, 3, 6, 7)):
        raise ValueError("norm_rotary: cos or sin requires a gradient; expected fixed tables")
    ctx.save_for_backward(*inputs[:8])
    ctx.options = inputs[8:]


def _gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    tensors, needs, rows = ctx.saved_tensors, ctx.needs_input_grad, grad.flatten(2)
    positions = tensors[0].shape[1]
    first, second = (rows[:, :positions], *tensors[:4]), (rows[:, positions:], *tensors[4:])
    return (
        *gradients("norm_rotary", needs[:4], first, *ctx.options),
        *gradients("norm_rotary", needs[4:], second, *ctx.options),
    )


def register() -> None:
    register_gradients(ops.norm_rotary.default, _save, _gradients)
