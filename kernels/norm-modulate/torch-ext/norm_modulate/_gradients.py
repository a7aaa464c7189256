"""What the backward op needs saved, and how it is called."""

from typing import Any

from torch import Tensor
from torch.autograd import Function

from ._call import call
from ._kernels import gradients, register_gradients
from ._ops import ops

_SHIFT, _CHOICE = 3, 7


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    tensors, ctx.options = list(inputs[: _CHOICE + 1]), inputs[_CHOICE + 1 :]
    shift = tensors[_SHIFT]
    # A shift per row has the incoming gradient's shape and gradient, and its values do not count.
    ctx.shift_per_row = shift is not None and tensors[_CHOICE] is None and shift.shape[1] != 1
    if ctx.shift_per_row:
        tensors[_SHIFT] = None
    ctx.save_for_backward(*tensors)


def _gradients(
    ctx: Any, grad: Tensor, residual_grad: Tensor | None = None
) -> tuple[Tensor | None, ...]:
    tensors, needs = list(ctx.saved_tensors), list(ctx.needs_input_grad)
    if ctx.shift_per_row:
        tensors[_SHIFT], needs[_SHIFT] = grad, False
    found = gradients("norm_modulate", needs, (grad, *tensors, residual_grad), *ctx.options)
    if ctx.shift_per_row and ctx.needs_input_grad[_SHIFT]:
        found[_SHIFT] = grad
    return tuple(found)


class NormModulateBesideResidual(Function):
    """Returns x too, and so gets both of its gradients. An op may not return its own argument."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        out = call(ops.norm_modulate.default, (), *arguments)
        _save(ctx, arguments, out)
        ctx.set_materialize_grads(False)
        return out, arguments[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        grad, residual_grad = grads
        if grad is None:  # The branch was dropped.
            return residual_grad, *[None] * (len(ctx.needs_input_grad) - 1)
        return _gradients(ctx, grad, residual_grad)


def register() -> None:
    register_gradients(ops.norm_modulate.default, _save, _gradients)
