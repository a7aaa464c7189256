"""The one way in which a package calls its ops. The original is kernels/_shared/_call.py."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def call(op: Any, tensors: Sequence[Tensor | None], *options: object) -> Any:
    # torch would drop a tangent without a word.
    if forward_ad._current_level >= 0 and any(map(_has_tangent, tensors)):
        raise NotImplementedError(f"{_name(op)} has no forward-mode derivative")
    if is_traced(tensors):
        return op(*tensors, *options)
    # The op's autograd kernel is Python. With no graph to record, it would only add to the latency.
    with torch._C._AutoDispatchBelowAutograd():
        return op(*tensors, *options)


def is_traced(tensors: Sequence[Tensor | None]) -> bool:
    """Whether a compiler or autograd may be recording a call with these tensors."""
    return torch.compiler.is_compiling() or (
        torch.is_grad_enabled()
        # Under vmap a tensor does not show that it requires a gradient.
        and (torch._C._any_requires_grad(*tensors) or torch._C._are_functorch_transforms_active())
    )


def refuse_derivative(op: Any) -> None:
    """For a backward op. With no formula at all, torch would only warn and go on with zeros."""

    def refuse(ctx: Any, *grads: Tensor) -> None:
        raise NotImplementedError(f"{_name(op)} has no derivative; second derivatives need eager")

    torch.library.register_autograd(op, refuse)


def _has_tangent(argument: object) -> bool:
    return isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None


def _name(op: Any) -> str:
    return str(op.__name__).removesuffix(".default")
