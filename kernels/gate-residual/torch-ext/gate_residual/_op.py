"""The op in torch's own ops, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor

from ._float64 import gradient_of_values, vectors, widened
from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.gate_residual.default, ops.gate_residual_backward.default


def _forward(check: Check, residual: Tensor, y: Tensor, gate: Tensor, *others: Any) -> Tensor:
    check(residual, y, gate, *others)
    table, choice, round_once = others
    if round_once:
        residual, gate = residual.float(), gate.float()
    gate = gate if table is None else table + gate
    if choice is not None:
        gate = torch.where(choice[..., None], gate[:, 1:], gate[:, :1])
    return (residual + gate * y).to(y.dtype)


def _backward(*arguments: Any) -> Gradients:
    grad, y, gate, table, choice, _ = widened(*arguments)
    of_y = grad * vectors(gate, table, choice)
    if y is None:
        return (of_y,)
    return of_y, gradient_of_values(grad * y, gate, choice), (grad * y).sum((0, 1))


def _save(ctx: Any, *arguments: Any) -> None:
    _, y, gate, table, choice, ctx.round_once = arguments
    # With a frozen gate, y can be freed as soon as the forward has read it.
    ctx.save_for_backward(y if any(ctx.needs_input_grad[2:]) else None, gate, table, choice)


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    tensors = grad, *ctx.saved_tensors
    return grad, *gradients(_BACKWARD, ctx.needs_input_grad[1:], tensors, ctx.round_once)


register_formulas("gate_residual", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
