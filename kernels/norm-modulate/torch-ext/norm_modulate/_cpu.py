"""The op on the CPU, in torch's own ops."""

from typing import Any

from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

from ._kernels import Gradients, register_kernels
from ._vectors import gradient_of_values, vectors
from .functions import NORMS


def _forward(out: Tensor, x: Tensor, *arguments: Any) -> None:
    weight, bias, shift, scale, shift_table, scale_table, choice = arguments[:7]
    norm, eps, add_one, round_once = arguments[7:]
    x = (x.float() if round_once else x).contiguous()
    if NORMS[norm] == "layer":
        result = layer_norm(x, x.shape[2:], weight, bias, eps)
    elif NORMS[norm] == "rms":
        result = rms_norm(x, x.shape[2:], weight, eps)
    else:
        result = (x * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype)
        result = result if weight is None else result * weight
    if scale is not None:
        factor = vectors(scale.to(x.dtype), scale_table, choice)
        result = result * (1 + factor if add_one else factor)
    out.copy_(result if shift is None else result + vectors(shift, shift_table, choice))


def _backward(grad: Tensor, x: Tensor, *arguments: Any) -> Gradients:
    weight, bias, shift, scale, _, scale_table, choice, residual_grad = arguments[:8]
    norm, eps, add_one, _ = arguments[8:]

    def centred(rows: Tensor) -> Tensor:
        return rows - rows.mean(-1, keepdim=True) if NORMS[norm] == "layer" else rows

    rstd = (centred(x).square().mean(-1, keepdim=True) + eps).rsqrt()
    normed, weight = rstd * centred(x), 1 if weight is None else weight
    of_norm = grad if scale is None else grad * (add_one + vectors(scale, scale_table, choice))
    h = of_norm * weight
    of_scale = grad * (normed * weight + (0 if bias is None else bias))
    of_x = rstd * (centred(h) - normed * (h * normed).mean(-1, keepdim=True))
    return (
        of_x if residual_grad is None else of_x + residual_grad,
        (of_norm * normed).sum((0, 1)),
        of_norm.sum((0, 1)),
        None if shift is None else gradient_of_values(grad, shift, choice),
        None if scale is None else gradient_of_values(of_scale, scale, choice),
        grad.sum((0, 1)),
        of_scale.sum((0, 1)),
    )


def register() -> None:
    register_kernels("norm_modulate", lambda x, *_: x.new_empty(x.shape), _forward, _backward)
