"""The op in torch's own ops, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import silu

from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.swiglu.default, ops.swiglu_backward.default


def _forward(check: Check, x: Tensor, gate_first: bool) -> Tensor:
    check(x, gate_first)
    value, gate = x.chunk(2, -1)[:: -1 if gate_first else 1]
    return value * silu(gate)


def _backward(grad: Tensor, x: Tensor, gate_first: bool) -> Gradients:
    """Takes autograd's own steps, since this gradient has eager's bytes."""
    order = -1 if gate_first else 1
    value, gate = x.chunk(2, -1)[::order]
    halves = [grad * silu(gate), torch.ops.aten.silu_backward(grad * value, gate)]
    return (torch.cat(halves[::order], -1),)


def _save(ctx: Any, x: Tensor, gate_first: bool) -> None:
    ctx.save_for_backward(x)
    ctx.gate_first = gate_first


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    tensors = grad, *ctx.saved_tensors
    return tuple(gradients(_BACKWARD, ctx.needs_input_grad, tensors, ctx.gate_first))


register_formulas("swiglu", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
