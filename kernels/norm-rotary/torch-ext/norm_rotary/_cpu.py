"""The op on the CPU, in torch's own ops."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from ._kernels import Gradients, register_kernels
from .functions import NORMS, ROTATIONS


def _result(x: Tensor, *arguments: Any) -> Tensor:
    then_x, head_size = arguments[3], arguments[7]
    positions = x.shape[1] + (0 if then_x is None else then_x.shape[1])
    return x.new_empty(x.shape[0], positions, x.shape[2] // head_size, head_size)


def _paired(heads: Tensor, rotation: str) -> tuple[Tensor, Tensor]:
    """Views of the first and of the second channel of each pair."""
    if rotation == "halves":
        return heads[..., : heads.shape[-1] // 2], heads[..., heads.shape[-1] // 2 :]
    return heads[..., 0::2], heads[..., 1::2]


def _angles(table: Tensor, head_size: int) -> tuple[Tensor, Tensor]:
    """For the first and for the second channels, with an axis for the heads."""
    table = table[:, None] if table.dim() == 2 else table
    return _paired(table, "pairs") if table.shape[-1] == head_size else (table, table)


def _write(out: Tensor, x: Tensor, weight: Tensor, cos: Any, sin: Any, *options: Any) -> None:
    head_size, norm, rotation, eps = options
    x = x.contiguous().unflatten(2, (-1, len(weight)))
    if NORMS[norm] == "rms":
        normed = rms_norm(x, weight.shape, weight, eps)
    else:
        normed = (x * (x.float().square().mean(-1, keepdim=True) + eps).rsqrt()).to(
            x.dtype
        ) * weight
    out.copy_(normed.reshape(out.shape))
    if cos is None:
        return
    rotation = ROTATIONS[rotation]
    first, second = _paired(out, rotation)
    a, b = first.to(torch.float32, copy=True), second.float()
    (cos_a, cos_b), (sin_a, sin_b) = _angles(cos, head_size), _angles(sin, head_size)
    if rotation == "complex":
        product = torch.complex(a, b) * torch.complex(cos_a.contiguous(), sin_a.contiguous())
        turned = product.real, product.imag
    elif rotation == "halves":
        turned = (a * cos_a).addcmul(-sin_a, b), (b * cos_b).addcmul(sin_b, a)
    else:
        turned = a * cos_a - b * sin_a, b * cos_b + a * sin_b
    first.copy_(turned[0])
    second.copy_(turned[1])


def _forward(out: Tensor, *arguments: Any) -> None:
    first, second, options = arguments[:4], arguments[4:8], arguments[8:]
    positions = first[0].shape[1]
    _write(out[:, :positions], *first, *options)
    if second[0] is not None:
        _write(out[:, positions:], *second, *options)


def _backward(
    grad: Tensor, x: Tensor, weight: Tensor, cos: Any, sin: Any, *options: Any
) -> Gradients:
    head_size, _, rotation, eps = options
    if cos is not None:
        a, b = _paired(grad.unflatten(2, (-1, head_size)), ROTATIONS[rotation])
        (cos_a, cos_b), (sin_a, sin_b) = _angles(cos, head_size), _angles(sin, head_size)
        a[:], b[:] = a * cos_a + b * sin_b, b * cos_b - a * sin_a
    rows, grad = (each.unflatten(2, (-1, len(weight))) for each in (x, grad))
    rstd = (rows.square().mean(-1, keepdim=True) + eps).rsqrt()
    normed, h = rows * rstd, grad * weight
    of_x = rstd * (h - normed * (h * normed).mean(-1, keepdim=True))
    return of_x.flatten(2), (grad * normed).sum((0, 1, 2))


def register() -> None:
    register_kernels("norm_rotary", _result, _forward, _backward)
