"""The op on the CPU, in torch's own ops."""

import math

from torch import Tensor
from torch.nn.functional import gelu, silu

from ._kernels import Gradients, register_kernels
from .functions import ACTIVATIONS

_BETA, _KAPPA = math.sqrt(2 / math.pi), 0.044715


def _result(x: Tensor, value: Tensor | None, prefix: Tensor | None, activation: int) -> Tensor:
    return x.new_empty(*x.shape[:2], x.shape[2] + (0 if prefix is None else prefix.shape[2]))


def _forward(
    out: Tensor, x: Tensor, value: Tensor | None, prefix: Tensor | None, activation: int
) -> None:
    # torch has other last bits where a contiguous stretch ends, so a slice of columns stays one.
    x = x if x.stride(2) == 1 and x.stride(1) > 1 else x.contiguous()
    activated = silu(x) if ACTIVATIONS[activation] == "silu" else gelu(x, approximate="tanh")
    out[..., -x.shape[2] :] = activated if value is None else activated * value
    if prefix is not None:
        out[..., : prefix.shape[2]] = prefix


def _backward(grad: Tensor, x: Tensor, value: Tensor | None, activation: int) -> Gradients:
    """Either activation is x * sigmoid(u), and `steepness` is the derivative of u."""
    linear, cubic = (1, 0) if ACTIVATIONS[activation] == "silu" else (2 * _BETA, 2 * _BETA * _KAPPA)
    s, steepness = (x * (linear + cubic * x * x)).sigmoid(), linear + 3 * cubic * x * x
    of_x = grad * (s + x * s * (1 - s) * steepness)
    return of_x if value is None else of_x * value, grad * x * s


def register() -> None:
    register_kernels("gated_activation", _result, _forward, _backward)
