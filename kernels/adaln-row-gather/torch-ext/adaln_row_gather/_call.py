"""The one way in which this package calls its ops."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def call(op: Any, *arguments: object) -> Any:
    # torch would drop a tangent without a word.
    if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
        raise NotImplementedError("adaln-row-gather has no forward-mode derivative")
    if torch.compiler.is_compiling() or torch.is_grad_enabled():
        return op(*arguments)
    # The op's autograd kernel is Python. With no graph to record, it would only add to the latency.
    with torch._C._AutoDispatchBelowAutograd():
        return op(*arguments)


def _has_tangent(argument: object) -> bool:
    return isinstance(argument, Tensor) and forward_ad.unpack_dual(argument).tangent is not None
