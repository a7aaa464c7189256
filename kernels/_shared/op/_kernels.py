"""Registers the Python half of the ops that library.h defines."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ._call import RECORDERS, call, refuse_derivative, register_fake
from ._ops import ops
from ._torch import CPU_KEYS, first_default, without_autocast

Gradients = Sequence[Tensor | None]
Check = Callable[..., object]


def limit(name: str) -> Any:
    """Reads a limit that the binding exports."""
    return first_default(getattr(ops, name).default)


def register_formulas(name: str, forward: Callable[..., Any], backward: Callable[..., Any]) -> None:
    """Registers what a fused op is in torch's own ops, which the CPU always runs.

    Args:
        forward: Takes a check and then the op's arguments, and first passes those to the check.
            It defines the results' bytes and strides, so it is also the fake kernel, and what CUDA
            runs for a layout or size that the launch would not match. It calls no Python of ours,
            since a call of an op has a budget of three.
        backward: Takes the backward op's arguments without `wanted`, and returns a gradient for
            each of its bits.
    """
    op, unfused, check, back = (
        getattr(ops, name + end).default for end in ("", "_unfused", "_check", "_backward")
    )

    def backward_on_cpu(*arguments: Any) -> list[Tensor]:
        with without_autocast():
            found = _wanted(backward(*arguments[:-1]), arguments[-1])
        pairs = zip(_empty_gradients(*arguments), found, strict=True)
        return [out.copy_(gradient) for out, gradient in pairs]

    unchecked = partial(forward, lambda *_: None)
    torch.library.register_kernel(op, "cpu", partial(forward, partial(check.redispatch, CPU_KEYS)))
    torch.library.register_kernel(unfused, None, unchecked)
    torch.library.register_kernel(back, "cpu", backward_on_cpu)
    register_fake(op, unchecked)
    torch.library.register_fake(back, _empty_gradients)
    refuse_derivative(back)


def register_gradients(op: Any, save: Callable[..., None], formula: Callable[..., Any]) -> None:
    """Puts the autograd formula on the op, where a traced graph keeps it, and in RECORDERS.

    Args:
        save: Takes the context and the op's arguments.
        formula: Takes the context and each result's gradient. That of an unused result is None,
            and if all are, no argument gets a gradient and the formula is not called.
    """

    def setup(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
        ctx.set_materialize_grads(False)
        save(ctx, *inputs)

    def forward(ctx: Any, *arguments: object) -> Any:
        out = call(op, (), *arguments)
        setup(ctx, arguments, out)
        return out

    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        for grad in grads:
            if grad is not None:
                return formula(ctx, *grads)
        return (None,) * len(ctx.needs_input_grad)

    torch.library.register_autograd(op, backward, setup_context=setup)
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    recorder: Any = type(op.__name__.split(".")[0].title().replace("_", ""), (Function,), methods)
    RECORDERS[op] = recorder.apply


def gradients(
    op: Any, needs: Sequence[bool], tensors: Sequence[Tensor | None], *options: object
) -> list[Tensor | None]:
    """Calls a backward op. `tensors` begins with the incoming gradient, and `needs` after it."""
    wanted = sum([need << bit for bit, need in enumerate(needs)])
    found = iter(call(op, tensors, *options, wanted) if wanted else ())
    return [next(found) if need else None for need in needs]


def _wanted(items: Sequence[Any], bits: int) -> list[Any]:
    return [item for bit, item in enumerate(items) if bits >> bit & 1]


def _empty_gradients(grad: Tensor, *arguments: Any) -> list[Tensor]:
    """Allocates the wanted gradients. An argument that was not saved is like the incoming one."""
    tensors = (grad if each is None else each for each in _wanted(arguments, arguments[-1]))
    return [tensor.new_empty(tensor.shape) for tensor in tensors]
