"""What rules out a fusion. Each function returns the reason, or None if there is none.

They are asked on every call, because hooks, adapters and autocast come and go.
"""

from collections.abc import Iterable
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from .torch_private import COMPILED_CALL, has_hooks

PLAIN = (Tensor, nn.Parameter)
DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_SUBCLASS = "a tensor is of a subclass"
UNLIKE = "the dtypes are not all bfloat16, all float16 or all float32"


def against_tensors(first: Tensor, *others: Tensor) -> str | None:
    if type(first) not in PLAIN:
        return _SUBCLASS
    if not (first.is_cuda or first.is_cpu):
        return "a tensor is on neither the CPU nor a CUDA GPU"
    dtype = first.dtype
    for tensor in others:
        if type(tensor) not in PLAIN:
            return _SUBCLASS
        if tensor.dtype != dtype:
            return UNLIKE
    return None if dtype in DTYPES else UNLIKE


def against_alignment(tensors: Iterable[Tensor]) -> str | None:
    """Of a norm's input and parameters on CUDA, where torch then sums in another order."""
    if not torch.compiler.is_compiling():
        for each in tensors:
            if each.storage_offset() % 4 and each.is_contiguous():
                return "a tensor is not aligned"
    return None


def against_skipping(module: nn.Module, kind: type[nn.Module]) -> str | None:
    """A fused op does a module's work without calling it."""
    if type(module) is not kind:
        return f"it is not a plain {kind.__name__}"
    if has_hooks(module):
        return "it has hooks"
    own = module.__dict__
    if "forward" in own:
        # A wrapper that is removed leaves the class's own method behind.
        forward = own["forward"]
        is_method = isinstance(forward, MethodType) and forward.__func__ is kind.forward
        if not (is_method and forward.__self__ is module):
            return "it has hooks"
    return "it is compiled" if own.get(COMPILED_CALL) else None


def against_processor(attention: Any, stock: str) -> str | None:
    """`stock` is "MODULE:CLASS"."""
    kind = type(attention.processor)
    return None if f"{kind.__module__}:{kind.__name__}" == stock else "it is a custom one"
