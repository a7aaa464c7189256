"""What rules out a fusion. Each function returns the reason, or None if there is none.

They are asked on every call, because hooks, adapters and autocast come and go.
"""

from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

MAX_WIDTH, MAX_HEAD_SIZE = 8192, 512
DIFFUSERS_MODULE = "diffusers.models.transformers.transformer_minimax_h3"

_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_NORM_AUTOCASTS = torch._C._dispatch_has_kernel_for_dispatch_key("aten::rms_norm", "AutocastCUDA")


def in_tensors(*tensors: Tensor) -> str | None:
    first = tensors[0]
    if any(type(tensor) is not Tensor and type(tensor) is not nn.Parameter for tensor in tensors):
        return "a tensor is of a subclass"
    if first.device.type not in ("cpu", "cuda"):
        return "a tensor is on neither the CPU nor a CUDA GPU"
    if first.dtype not in _DTYPES or any(tensor.dtype != first.dtype for tensor in tensors):
        return "the dtypes are not all bfloat16, all float16 or all float32"
    return None


def in_skipping(module: nn.Module, kind: type[nn.Module]) -> str | None:
    """A fused op does a module's work without calling it."""
    if type(module) is not kind:
        return f"it is not a plain {kind.__name__}"
    hooked = bool(
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_pre_hooks
        or every_module._global_backward_hooks
    )
    if not hooked and "forward" in module.__dict__:
        # A wrapper that is removed leaves the class's own method behind.
        forward = module.__dict__["forward"]
        own = isinstance(forward, MethodType) and forward.__func__ is kind.forward
        hooked = not (own and forward.__self__ is module)
    return "it has hooks" if hooked else None


def in_norm(norm: Any, dtype: torch.dtype, on_gpu: bool, max_width: int) -> str | None:
    """For activations of `dtype`."""
    if reason := in_skipping(norm, nn.RMSNorm):
        return reason
    if norm.weight is None or norm.eps is None or norm.weight.dim() != 1:
        return "it has no weight of one axis, or no eps"
    if norm.weight.dtype != dtype or dtype not in _DTYPES:
        return f"its weight is {norm.weight.dtype}, beside activations in {dtype}"
    if norm.weight.shape[0] % 4 or norm.weight.shape[0] > max_width:
        return f"its width is not a multiple of 4 up to {max_width}"
    return "autocast runs it in float32" if norms_widen(dtype, on_gpu) else None


def norms_widen(dtype: torch.dtype, on_gpu: bool) -> bool:
    """From torch 2.12 on, under CUDA autocast. The residual stream is then float32 too."""
    return on_gpu and _NORM_AUTOCASTS and dtype != torch.float32 and torch.is_autocast_enabled()


def in_normalising(norm: Any, x: Tensor, max_width: int, *tables: Tensor) -> str | None:
    reason = in_norm(norm, x.dtype, x.is_cuda, max_width) or in_tensors(x, norm.weight, *tables)
    if reason or not x.is_cuda or torch.compiler.is_compiling():
        return reason
    # torch's CUDA norm then sums in another order.
    unaligned = (t.is_contiguous() and t.storage_offset() % 4 for t in (x, norm.weight))
    return "a tensor is not aligned" if any(unaligned) else None


def in_processor(attention: Any) -> str | None:
    kind = type(attention.processor)
    stock = kind.__name__ == "MiniMaxH3AttnProcessor" and kind.__module__ == DIFFUSERS_MODULE
    return None if stock else "it is a custom one"
