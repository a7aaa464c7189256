"""The op in torch's own ops, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from ._float64 import norm_backward, widened
from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.qk_norm_rotary.default, ops.qk_norm_rotary_backward.default


def _forward(check: Check, *arguments: Any) -> tuple[Tensor, ...]:
    check(*arguments)
    q, k, q_weight, k_weight, cos, sin, eps = arguments
    cos, sin, half = cos.to(q.dtype)[:, None], sin.to(q.dtype)[:, None], cos.shape[1] // 2
    results = []
    for x, weight in ((q, q_weight), (k, k_weight)):
        out = rms_norm(x, weight.shape, weight, eps).contiguous()
        a, b = out[..., :half], out[..., half : 2 * half]
        a[:], b[:] = (
            a * cos[..., :half] + -b * sin[..., :half],
            b * cos[..., half:] + a * sin[..., half:],
        )
        results.append(out)
    return tuple(results)


def _backward(q_grad: Tensor, q: Tensor, k: Tensor, *others: Any) -> Gradients:
    q_weight, k_weight, cos, sin, k_grad, eps = others
    cos, sin = widened(cos.to(q.dtype)[:, None], sin.to(q.dtype)[:, None])
    half = cos.shape[2] // 2
    eps = q.new_tensor(eps, dtype=torch.float32).item()  # As the CUDA kernel takes it.

    def of_one(grad: Tensor, x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
        a, b = grad[..., :half], grad[..., half : 2 * half]
        a[:], b[:] = (
            a * cos[..., :half] + b * sin[..., half:],
            b * cos[..., half:] - a * sin[..., :half],
        )
        normed, of_x = norm_backward(x, grad * weight, eps)
        return of_x, (grad * normed).sum((0, 1, 2))

    of_q, of_k = of_one(*widened(q_grad, q, q_weight)), of_one(*widened(k_grad, k, k_weight))
    return of_q[0], of_k[0], of_q[1], of_k[1]


def _save(ctx: Any, *arguments: Any) -> None:
    *tensors, ctx.eps = arguments
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, q_grad: Tensor | None, k_grad: Tensor | None) -> Gradients:
    tensors, needs = ctx.saved_tensors, list(ctx.needs_input_grad)
    # The kernel takes both. The input and the weight of an unused result get no gradient.
    if q_grad is None:
        q_grad, needs[0], needs[2] = tensors[0].new_zeros(tensors[0].shape), False, False
    if k_grad is None:
        k_grad, needs[1], needs[3] = tensors[1].new_zeros(tensors[1].shape), False, False
    return *gradients(_BACKWARD, needs[:4], (q_grad, *tensors, k_grad), ctx.eps), None, None, None


register_formulas("qk_norm_rotary", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
