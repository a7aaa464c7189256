"""The Python half of an op that operands.h describes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import Function

from ._call import call, refuse_derivative, register_fake
from ._ops import ops
from ._torch import any_requires_grad, in_forward_mode, in_functorch_transform, run_cpu_kernel

Gradients = Sequence[Tensor | None]

_recorders: dict[Any, Any] = {}


def register_kernels(
    name: str,
    result: Callable[..., Tensor],
    forward: Callable[..., object],
    backward: Callable[..., Gradients],
) -> None:
    """Registers all but the op's autograd formula.

    Args:
        result: Makes an empty result from the op's arguments, for a compiler.
        forward: On the CPU, writes into its first argument with torch's own ops. So it has their
            bytes, which depend on the processor.
        backward: On the CPU, takes the backward op's arguments in float64, without `wanted`, and
            returns a gradient for each of its bits.
    """
    op, empty, back = (getattr(ops, name + end).default for end in ("", "_empty", "_backward"))

    def on_cpu(*arguments: Any) -> Tensor:
        out: Tensor = run_cpu_kernel(empty, *arguments)
        forward(out, *arguments)
        return out

    def backward_on_cpu(*arguments: Any) -> list[Tensor]:
        found = _wanted(backward(*map(_widened, arguments[:-1])), arguments[-1])
        pairs = zip(_empty_gradients(*arguments), found, strict=True)
        return [out.copy_(gradient) for out, gradient in pairs]

    torch.library.register_kernel(op, "cpu", on_cpu)
    torch.library.register_kernel(back, "cpu", backward_on_cpu)
    register_fake(op, result)
    torch.library.register_fake(back, _empty_gradients)
    refuse_derivative(back)


def register_gradients(op: Any, save: Callable[..., None], formula: Callable[..., Any]) -> None:
    """The formula goes on the op itself, so that a traced or exported graph keeps it."""
    torch.library.register_autograd(op, formula, setup_context=save)

    def forward(ctx: Any, *arguments: object) -> Any:
        out = call(op, (), *arguments)
        save(ctx, arguments, out)
        return out

    methods = {"forward": staticmethod(forward), "backward": staticmethod(formula)}
    _recorders[op] = type(
        op.__name__.partition(".")[0].title().replace("_", ""), (Function,), methods
    )


def trains_eagerly(tensors: Sequence[Tensor | None]) -> bool:
    """Whether plain autograd records a call, with no compiler or transform around it."""
    if not torch.is_grad_enabled() or torch.compiler.is_compiling():
        return False
    return any_requires_grad(*tensors) and not (in_functorch_transform() or in_forward_mode())


def run(op: Any, tensors: Sequence[Tensor | None], *options: object) -> Any:
    """In eager training it skips the op's autograd kernel, which takes as long as many launches."""
    if trains_eagerly(tensors):
        return _recorders[op].apply(*tensors, *options)
    return call(op, tensors, *options)


def gradients(
    name: str, needs: Sequence[bool], tensors: Sequence[Tensor | None], *options: object
) -> list[Tensor | None]:
    """Calls the backward op. `tensors` begins with the incoming gradient, and `needs` after it."""
    wanted = sum(need << bit for bit, need in enumerate(needs))
    op = getattr(ops, f"{name}_backward").default
    found = iter(call(op, tensors, *options, wanted) if wanted else ())
    return [next(found) if need else None for need in needs]


def code_of(op: str, argument: str, chosen: str, choices: Sequence[str]) -> int:
    """The number by which the binding knows an option."""
    if chosen not in choices:
        raise ValueError(f"{op}: {argument} is {chosen!r}; choose from {', '.join(choices)}")
    return choices.index(chosen)


def _wanted(items: Sequence[Any], bits: int) -> list[Any]:
    return [item for bit, item in enumerate(items) if bits >> bit & 1]


def _widened(argument: object) -> object:
    if isinstance(argument, Tensor) and argument.is_floating_point():
        return argument.double().contiguous()
    return argument


def _empty_gradients(grad: Tensor, *arguments: Any) -> list[Tensor]:
    """An argument that was not saved is like the incoming gradient."""
    tensors = (grad if each is None else each for each in _wanted(arguments, arguments[-1]))
    return [tensor.new_empty(tensor.shape) for tensor in tensors]
