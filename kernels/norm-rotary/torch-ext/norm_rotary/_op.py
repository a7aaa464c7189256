"""The op in torch's own ops, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from ._float64 import norm_backward, widened
from ._kernels import Check, Gradients, gradients, limit, register_formulas, register_gradients
from ._ops import ops
from ._torch import without_autocast

FORWARD, _BACKWARD = ops.norm_rotary.default, ops.norm_rotary_backward.default
NORMS = ("rms", "diffusers_rms", "float_rms")
ROTATIONS = ("pairs", "complex", "halves")

# What indexes the first and the second channel of each pair, or their entries in a table.
_NEIGHBOURS = (..., slice(0, None, 2)), (..., slice(1, None, 2))
_HALVES = {n: ((..., slice(n // 2)), (..., slice(n // 2, n))) for n in limit("HEAD_SIZES")}
_SHARED = (..., slice(None)), (..., slice(None))


def _forward(check: Check, *arguments: Any) -> Tensor:
    check(*arguments)
    head_size, norm, code, eps, round_once = arguments[8:]
    rotation, streams = ROTATIONS[code], []
    for x, weight, cos, sin in (arguments[:4], arguments[4:8]):
        if x is None:
            continue
        by_head = weight.shape[0] == head_size
        rows = x.unflatten(2, (-1, head_size)) if by_head else x
        if by_head and x.stride(1) <= x.stride(2) and x.shape[0] == 1:
            # A real view has this stride for the batch, and a fake one not. torch's norm reads it.
            rows = rows[0][None]
        if NORMS[norm] == "rms":
            out = rms_norm(rows, weight.shape, weight, eps)
        elif NORMS[norm] == "float_rms":
            out = rms_norm(rows.float(), weight.shape, weight, eps)
            out = out if round_once else out.to(x.dtype)
        else:
            rstd = (rows.float().pow(2).mean(-1, keepdim=True) + eps).rsqrt()
            out = (rows * rstd).to(x.dtype) * weight
        if not by_head:  # A view that an op returns could not be changed in place.
            out = out.unflatten(2, (-1, head_size)).clone()
        streams.append(out)
        if cos is None:
            continue
        cos, sin = (cos[:, None], sin[:, None]) if cos.dim() == 2 else (cos, sin)
        first, second = _HALVES[head_size] if rotation == "halves" else _NEIGHBOURS
        of_a, of_b = _NEIGHBOURS if cos.shape[-1] == head_size else _SHARED
        a, b = out[first].to(torch.float32, copy=True), out[second].float()
        if rotation == "complex":
            product = torch.complex(a, b) * torch.complex(cos.contiguous(), sin.contiguous())
            turned = product.real, product.imag
        elif rotation == "halves":
            turned = (a * cos).addcmul(-sin, b), (b * cos).addcmul(sin, a)
        else:
            turned = a * cos[of_a] - b * sin[of_a], b * cos[of_b] + a * sin[of_b]
        out[first], out[second] = turned
    if round_once:
        streams = [each.to(arguments[0].dtype) for each in streams]
    with without_autocast():  # The CPU's would refuse to join the other half type.
        return torch.cat(streams, 1) if len(streams) > 1 else streams[0]


def _backward(*arguments: Any) -> Gradients:
    grad, x, weight, cos, sin, head_size, _, code, eps = widened(*arguments)
    if cos is not None:
        cos, sin = (cos[:, None], sin[:, None]) if cos.dim() == 2 else (cos, sin)
        first, second = _HALVES[head_size] if ROTATIONS[code] == "halves" else _NEIGHBOURS
        of_a, of_b = _NEIGHBOURS if cos.shape[-1] == head_size else _SHARED
        heads = grad.unflatten(2, (-1, head_size))
        a, b = heads[first], heads[second]
        a[:], b[:] = a * cos[of_a] + b * sin[of_b], b * cos[of_b] - a * sin[of_a]
    rows, grad = (each.unflatten(2, (-1, len(weight))) for each in (x, grad))
    normed, of_x = norm_backward(rows, grad * weight, eps)
    return of_x.flatten(2), (grad * normed).sum((0, 1, 2))


def _save(ctx: Any, *arguments: Any) -> None:
    needs = ctx.needs_input_grad
    if any(needs[2:4] + needs[6:8]):
        raise ValueError("norm_rotary: cos or sin requires a gradient; expected fixed tables")
    ctx.save_for_backward(*arguments[:8])
    ctx.options = arguments[8:-1]


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    tensors, needs, rows = ctx.saved_tensors, ctx.needs_input_grad, grad.flatten(2)
    positions = tensors[0].shape[1]
    if tensors[1].dtype != rows.dtype:  # Autograd rounds the gradient of x to its dtype.
        rows, tensors = rows.float(), [None if t is None else t.float() for t in tensors]
    first, second = (rows[:, :positions], *tensors[:4]), (rows[:, positions:], *tensors[4:])
    return (
        *gradients(_BACKWARD, needs[:4], first, *ctx.options),
        *gradients(_BACKWARD, needs[4:], second, *ctx.options),
    )


register_formulas("norm_rotary", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
