"""The one way in which a package calls its ops."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._torch import (
    any_requires_grad,
    below_autograd,
    forward_mode_level,
    in_forward_mode,
    in_functorch_transform,
    is_stand_in,
    run_cpu_kernel,
)

_BAD_ARGUMENT = "bad argument: "  # How scalar.h's BadArgument begins.

# For an op, the `apply` of an autograd Function with its formula. Eager training calls that, since
# the op's own autograd kernel takes as long as many launches.
RECORDERS: dict[Any, Callable[..., Any]] = {}


def call(op: Any, tensors: Sequence[Tensor | None], *options: object) -> Any:
    """Calls the op by the shortest way that autograd and compilers allow."""
    compiling = torch.compiler.is_compiling()
    has_duals = in_forward_mode() if compiling else forward_mode_level() >= 0
    if has_duals and any(map(_has_tangent, tensors)):  # torch would drop it without a word.
        raise NotImplementedError(f"{_name(op)} has no forward-mode derivative")
    if compiling:
        return op(*tensors, *options)
    try:
        if torch.is_grad_enabled():
            if has_duals or in_functorch_transform():
                return op(*tensors, *options)
            if any_requires_grad(*tensors):
                return RECORDERS.get(op, op)(*tensors, *options)
        # The op's autograd kernel is Python. With no graph to record, it would only add latency.
        with below_autograd():
            return op(*tensors, *options)
    except (RuntimeError, ValueError) as error:
        if not str(error).startswith(_BAD_ARGUMENT):
            raise
        raise ValueError(str(error).removeprefix(_BAD_ARGUMENT)) from None


def is_traced(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a compiler or autograd may be recording a call with these tensors."""
    if torch.compiler.is_compiling():
        return True
    # Under vmap a tensor does not show that it requires a gradient.
    return torch.is_grad_enabled() and (any_requires_grad(*tensors) or in_functorch_transform())


def register_fake(op: Any, results: Callable[..., Any]) -> None:
    """Registers `results` for a compiler, whose graph will check the arguments when it runs.

    Plain meta tensors go to the CPU kernel, to be checked as real ones are. So one in C++ must
    return before it computes, as `nothing_to_compute` tells it to.
    """

    def fake(*arguments: object) -> Any:
        tensors = [argument for argument in arguments if isinstance(argument, Tensor)]
        # One meta argument leads here, and real ones would get unwritten results.
        if len(devices := sorted({str(tensor.device) for tensor in tensors})) > 1:
            raise ValueError(f"{_name(op)}: the tensors are on {devices}; expected one device")
        if not any(map(is_stand_in, tensors)):
            return run_cpu_kernel(op, *arguments)
        return results(*arguments)

    torch.library.register_fake(op, fake)


def refuse_derivative(op: Any) -> None:
    """Makes a backward op's derivative raise. torch would only warn, and go on with zeros."""

    def refuse(ctx: Any, *grads: Tensor) -> None:
        raise NotImplementedError(f"{_name(op)} has no derivative; second derivatives need eager")

    torch.library.register_autograd(op, refuse)


def _has_tangent(argument: object) -> bool:
    return isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None


def _name(op: Any) -> str:
    return str(op.__name__).removesuffix(".default")
