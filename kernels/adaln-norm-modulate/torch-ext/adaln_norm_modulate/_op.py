"""The op in torch's own ops, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from ._float64 import gradient_of_table, norm_backward, widened
from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.norm_modulate.default, ops.norm_modulate_backward.default


def _forward(check: Check, x: Tensor, weight: Tensor, *others: Any) -> Tensor:
    check(x, weight, *others)
    shift, scale, indices, eps = others
    factor = 1 + scale.index_select(0, indices)
    out: Tensor = rms_norm(x, weight.shape, weight, eps) * factor + shift.index_select(0, indices)
    return out


def _backward(*arguments: Any) -> Gradients:
    grad, x, weight, _, scale, indices, eps = widened(*arguments)
    eps = x.new_tensor(eps, dtype=torch.float32).item()  # As the CUDA kernel takes it.
    of_norm = grad * (1 + scale.index_select(0, indices))
    normed, of_x = norm_backward(x, of_norm * weight, eps)
    of_tables = (gradient_of_table(t, scale, indices) for t in (grad, grad * weight * normed))
    return of_x, (of_norm * normed).flatten(0, -2).sum(0), *of_tables


def _save(ctx: Any, *arguments: Any) -> None:
    x, weight, _, scale, indices, ctx.eps = arguments
    ctx.save_for_backward(x, weight, scale, indices)


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    x, weight, scale, indices = ctx.saved_tensors
    tensors = grad, x, weight, scale, scale, indices  # The shift's values do not count.
    return tuple(gradients(_BACKWARD, ctx.needs_input_grad, tensors, ctx.eps))


register_formulas("norm_modulate", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
