"""The op in torch's own ops, and its autograd formula."""

from typing import Any

from torch import Tensor

from ._float64 import gradient_of_table, widened
from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.gate_residual.default, ops.gate_residual_backward.default


def _forward(check: Check, residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Tensor:
    check(residual, y, gate, indices)
    return residual + gate.index_select(0, indices) * y


def _backward(*arguments: Any) -> Gradients:
    grad, y, gate, indices = widened(*arguments)
    return grad * gate.index_select(0, indices), gradient_of_table(grad * y, gate, indices)


def _save(ctx: Any, residual: Tensor, *others: Tensor) -> None:
    ctx.save_for_backward(*others)


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    return grad, *gradients(_BACKWARD, ctx.needs_input_grad[1:], (grad, *ctx.saved_tensors))


register_formulas("gate_residual", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
