"""The op in torch's own ops, and its autograd formula."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import gelu, silu

from ._float64 import widened
from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops
from ._torch import without_autocast

FORWARD, _BACKWARD = ops.gated_activation.default, ops.gated_activation_backward.default
ACTIVATIONS = ("silu", "gelu_tanh")
_BETA, _KAPPA = math.sqrt(2 / math.pi), 0.044715


def _forward(check: Check, x: Tensor, value: Any, prefix: Any, activation: int) -> Tensor:
    check(x, value, prefix, activation)
    out = silu(x) if ACTIVATIONS[activation] == "silu" else gelu(x, approximate="tanh")
    out = out if value is None else out * value
    with without_autocast():  # The CPU's would refuse to join the other half type.
        return out if prefix is None else torch.cat([prefix, out], -1)


def _backward(*arguments: Any) -> Gradients:
    """Differentiates x * sigmoid(u), which either activation is. `steepness` is u's derivative."""
    grad, x, value, activation = widened(*arguments)
    linear, cubic = (1, 0) if ACTIVATIONS[activation] == "silu" else (2 * _BETA, 2 * _BETA * _KAPPA)
    s, steepness = (x * (linear + cubic * x * x)).sigmoid(), linear + 3 * cubic * x * x
    of_x = grad * (s + x * s * (1 - s) * steepness)
    return of_x if value is None else of_x * value, grad * x * s


def _save(ctx: Any, *arguments: Any) -> None:
    x, value, _, ctx.activation = arguments
    ctx.save_for_backward(x, value)


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    (x, value), needs = ctx.saved_tensors, ctx.needs_input_grad
    of_prefix, rest = grad.split([grad.shape[2] - x.shape[2], x.shape[2]], 2)
    found = gradients(_BACKWARD, needs[:2], (rest, x, value), ctx.activation)
    return *found, of_prefix if needs[2] else None, None


register_formulas("gated_activation", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
