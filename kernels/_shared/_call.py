"""The one way in which a package calls its ops. The original is kernels/_shared/_call.py."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._torch import any_requires_grad, below_autograd, in_forward_mode, in_functorch_transform

_BAD_ARGUMENT = "bad argument: "  # How scalar.h's BadArgument begins.


def call(op: Any, tensors: Sequence[Tensor | None], *options: object) -> Any:
    # torch would drop a tangent without a word.
    if in_forward_mode() and any(map(_has_tangent, tensors)):
        raise NotImplementedError(f"{_name(op)} has no forward-mode derivative")
    if torch.compiler.is_compiling():
        return op(*tensors, *options)
    try:
        if _is_recorded(tensors):
            return op(*tensors, *options)
        # The op's autograd kernel is Python. With no graph to record, it would only add latency.
        with below_autograd():
            return op(*tensors, *options)
    except (RuntimeError, ValueError) as error:
        if not str(error).startswith(_BAD_ARGUMENT):
            raise
        raise ValueError(str(error).removeprefix(_BAD_ARGUMENT)) from None


def is_traced(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a compiler or autograd may be recording a call with these tensors."""
    return torch.compiler.is_compiling() or _is_recorded(tensors)


def refuse_derivative(op: Any) -> None:
    """For a backward op. With no formula at all, torch would only warn and go on with zeros."""

    def refuse(ctx: Any, *grads: Tensor) -> None:
        raise NotImplementedError(f"{_name(op)} has no derivative; second derivatives need eager")

    torch.library.register_autograd(op, refuse)


def _is_recorded(tensors: Sequence[Tensor | None]) -> bool:
    # Under vmap a tensor does not show that it requires a gradient.
    return torch.is_grad_enabled() and (any_requires_grad(*tensors) or in_functorch_transform())


def _has_tangent(argument: object) -> bool:
    return isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None


def _name(op: Any) -> str:
    return str(op.__name__).removesuffix(".default")
