"""The op in torch's own ops, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, rms_norm

from ._call import call
from ._float64 import gradient_of_values, norm_backward, vectors, widened
from ._kernels import Check, Gradients, gradients, register_formulas, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.norm_modulate.default, ops.norm_modulate_backward.default
NORMS = ("layer", "rms", "diffusers_rms", "float_rms")
_SHIFT, _CHOICE = 3, 7  # Among the arguments.


def _forward(check: Check, x: Tensor, *arguments: Any) -> Tensor:
    check(x, *arguments)
    weight, bias, shift, scale, shift_table, scale_table, choice = arguments[:7]
    norm, eps, add_one, round_once = arguments[7:]
    rows = x.float() if round_once else x
    if NORMS[norm] == "layer":
        out = layer_norm(rows, x.shape[2:], weight, bias, eps)
    elif NORMS[norm] == "rms":
        out = rms_norm(rows, x.shape[2:], weight, eps)
    elif NORMS[norm] == "float_rms":
        out = rms_norm(x.float(), x.shape[2:], weight, eps).to(rows.dtype)
    else:
        out = (rows * (rows.float().pow(2).mean(-1, keepdim=True) + eps).rsqrt()).to(rows.dtype)
        out = out if weight is None else out * weight
    for values, table, is_shift in ((scale, scale_table, False), (shift, shift_table, True)):
        if values is None:
            continue
        vector = values.to(out.dtype) if table is None else table + values.to(out.dtype)
        if choice is not None:
            vector = torch.where(choice[..., None], vector[:, 1:], vector[:, :1])
        out = out + vector if is_shift else out * (1 + vector if add_one else vector)
    return out.to(x.dtype)


def _backward(*arguments: Any) -> Gradients:
    grad, x, weight, bias, shift, scale, _, scale_table = widened(*arguments[:8])
    choice, residual_grad, norm, eps, add_one, _ = widened(*arguments[8:])
    weight = 1 if weight is None else weight
    of_norm = grad if scale is None else grad * (add_one + vectors(scale, scale_table, choice))
    normed, of_x = norm_backward(x, of_norm * weight, eps, layer=NORMS[norm] == "layer")
    of_scale = grad * (normed * weight + (0 if bias is None else bias))
    return (
        of_x if residual_grad is None else of_x + residual_grad,
        (of_norm * normed).sum((0, 1)),
        of_norm.sum((0, 1)),
        None if shift is None else gradient_of_values(grad, shift, choice),
        None if scale is None else gradient_of_values(of_scale, scale, choice),
        grad.sum((0, 1)),
        of_scale.sum((0, 1)),
    )


def _save(ctx: Any, *arguments: Any) -> None:
    tensors, ctx.options = list(arguments[: _CHOICE + 1]), arguments[_CHOICE + 1 :]
    shift = tensors[_SHIFT]
    # A shift per row has the incoming gradient's shape and gradient, and its values do not count.
    ctx.shift_per_row = shift is not None and tensors[_CHOICE] is None and shift.shape[1] != 1
    if ctx.shift_per_row:
        tensors[_SHIFT] = None
    ctx.save_for_backward(*tensors)


def _gradients(ctx: Any, grad: Tensor, residual_grad: Tensor | None = None) -> Gradients:
    tensors, needs = list(ctx.saved_tensors), list(ctx.needs_input_grad)
    if ctx.shift_per_row:
        tensors[_SHIFT], needs[_SHIFT] = grad, False
    found = gradients(_BACKWARD, needs, (grad, *tensors, residual_grad), *ctx.options)
    if ctx.shift_per_row and ctx.needs_input_grad[_SHIFT]:
        found[_SHIFT] = grad
    return tuple(found)


class NormModulateBesideResidual(torch.autograd.Function):
    """Returns x too, and so gets both of its gradients. An op may not return its own argument."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        out = call(FORWARD, (), *arguments)
        _save(ctx, *arguments)
        ctx.set_materialize_grads(False)
        return out, arguments[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> Gradients:
        grad, residual_grad = grads
        if grad is None:  # The branch was dropped.
            return residual_grad, *[None] * (len(ctx.needs_input_grad) - 1)
        return _gradients(ctx, grad, residual_grad)


register_formulas("norm_modulate", _forward, _backward)
register_gradients(FORWARD, _save, _gradients)
