"""What rules out a fusion. Each function returns the reason, or None if there is none.

They are asked on every call, because hooks, adapters and autocast come and go.
"""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.normalization import RMSNorm

from .torch_private import COMPILED_CALL, NORM_AUTOCASTS, has_hooks, parameter

PLAIN = (Tensor, nn.Parameter)
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_SUBCLASS = "a tensor is of a subclass"
_UNLIKE = "the dtypes are not all bfloat16, all float16 or all float32"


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
            return _UNLIKE
    return None if dtype in _DTYPES else _UNLIKE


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


def against_rms_norm(norm: Any, max_width: int, x: Tensor, *others: Tensor) -> str | None:
    """`others` go into the same op."""
    if reason := against_skipping(norm, RMSNorm):
        return reason
    weight = parameter(norm, "weight")
    if weight is None or norm.eps is None or weight.dim() != 1:
        return "it has no weight of one axis, or no eps"
    dtype = _dtype_for_norms(x)
    if _dtype_for_norms(weight) != dtype or dtype not in _DTYPES:
        return f"its weight is {weight.dtype}, beside activations in {x.dtype}"
    if weight.shape[0] % 4 or weight.shape[0] > max_width:
        return f"its width is not a multiple of 4 up to {max_width}"
    for each in (x, weight, *others):
        if reason := against_tensors(each):
            return reason
        if each.dtype != dtype and _dtype_for_norms(each) != dtype:
            return _UNLIKE
    if not x.is_cuda or torch.compiler.is_compiling():
        return None
    # torch's CUDA norm then sums in another order. A widened copy is aligned.
    for each in (x, weight):
        if each.storage_offset() % 4 and each.dtype == dtype and each.is_contiguous():
            return "a tensor is not aligned"
    return None


def _dtype_for_norms(x: Tensor) -> torch.dtype:
    return torch.float32 if norms_widen(x) else x.dtype


def norms_widen(x: Tensor) -> bool:
    """From torch 2.12 on, under CUDA autocast. The residual stream is then float32 too."""
    return NORM_AUTOCASTS and torch.is_autocast_enabled() and x.is_cuda and x.element_size() < 4


def as_norms_take(x: Tensor) -> Tensor:
    """An argument of torch's RMSNorm, once autocast has had it."""
    return x.float() if norms_widen(x) else x


def against_processor(attention: Any, stock: str) -> str | None:
    """`stock` is "MODULE:CLASS"."""
    kind = type(attention.processor)
    return None if f"{kind.__module__}:{kind.__name__}" == stock else "it is a custom one"
