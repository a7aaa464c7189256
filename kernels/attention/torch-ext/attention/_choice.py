"""Whose kernel a call gets. Each `why_not` returns the reason against ours, or None."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

from ._sdpa import HIDDEN, attention_choice
from ._torch import in_functorch_transform

HEAD_SIZES = (64, 128)

_TILE = 128
_cached_properties = functools.cache(torch.cuda.get_device_properties)


class Call(NamedTuple):
    """With `seen`, the mask is its view as a mask of keys."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    seen: Tensor | None
    scale: float | None


def why_not_kernels(call: Call) -> str | None:
    """Says what rules out both the forward and the backward. A compiler can trace this."""
    q, k, v, mask, seen, scale = call
    if not q.is_cuda:
        return "a tensor is on cpu" if q.is_cpu else f"a tensor is on {q.device}"
    if reason := why_not_plain(q, k, v, mask, seen):
        return reason
    if q.dtype not in HIDDEN or not q.dtype == k.dtype == v.dtype:
        return "q, k and v are not all bfloat16 or all float16"
    shape, keys = q.shape, k.shape
    if len(shape) != 4 or len(keys) != 4:
        return "q, k and v are not (B, heads, N, head size)"
    if shape[3] not in HEAD_SIZES:
        return f"the head size is not one of {HEAD_SIZES}"
    if keys != v.shape or keys[0] != shape[0] or keys[1] != shape[1] or keys[3] != shape[3]:
        return "k and v do not have the batch, heads and head size of q"
    if q.numel() == 0 or k.numel() == 0:
        return "a tensor is empty"
    if scale is not None and not 1e-30 < scale < 1e30:
        return "the scale is not a positive number of ordinary size"
    return None if mask is None or seen is not None else _why_not_mask(mask, q, k)


def why_not_plain(q: Tensor, *others: Tensor | None) -> str | None:
    """Says why torch alone knows what a call with these tensors means."""
    is_eager, device = not torch.compiler.is_compiling(), q.device
    # torch.export passes stand-ins for plain tensors.
    has_own_types = is_eager or torch.compiler.is_dynamo_compiling()
    for x in (q, *others):
        if x is None:
            continue
        if (has_own_types and type(x) is not Tensor and type(x) is not Parameter) or x.is_nested:
            return "a tensor is nested or of a subclass"
        if x.device != device:
            return f"a tensor is on {x.device}, and q on {device}"
    if is_eager and in_functorch_transform():
        return "a transform of torch.func is under way"
    return None


def why_not_forward(call: Call, even_if_slower: bool) -> str | None:
    """Says what the GPU and the shapes have against our forward. A compiler can trace this."""
    q, k, _, mask, _, _ = call
    is_traced = torch.compiler.is_compiling()
    gpu = (torch.cuda.get_device_properties if is_traced else _cached_properties)(q.device)
    if gpu.major != 9:
        return "our forward is for Hopper GPUs"
    batch, heads, queries, size = q.shape
    if not even_if_slower:  # As measured on an H100.
        tiles = batch * heads * ((queries + _TILE - 1) // _TILE)
        if tiles < gpu.multi_processor_count or k.shape[2] <= 2 * _TILE:
            return "torch's kernel is as fast on so few queries or keys"
        if mask is None and size == 64:
            return "torch's kernel is as fast on heads of 64 with no mask"
        if mask is not None and is_dense(mask) and 4 * _count_masks(mask) > batch * heads:
            return "torch's kernel is as fast under a dense mask that fewer than four heads share"
    return "cuDNN has another kernel for a single query" if queries == 1 else None


def backend_for(call: Call) -> int:
    """Returns the backend that torch would choose."""
    q, k, v, mask, seen, scale = call
    if mask is not None and seen is not None:
        mask = mask.expand(-1, 1, q.shape[2], -1)  # As large as torch would get it.
    return attention_choice(q, k, v, mask, scale=scale)


def is_dense(mask: Tensor) -> bool:
    """Says whether the mask differs between queries."""
    return mask.shape[-2] > 1 and mask.stride(-2) != 0


def _count_masks(mask: Tensor) -> int:
    steps = zip(mask.shape[:-2], mask.stride(), strict=False)
    return math.prod([count for count, stride in steps if stride != 0])


def _why_not_mask(mask: Tensor, q: Tensor, k: Tensor) -> str | None:
    if mask.dtype not in (torch.bool, q.dtype):
        return "the mask is neither boolean nor of q's dtype"
    if mask.requires_grad:
        return "the mask requires a gradient"
    if mask.dim() not in (2, 4) or mask.shape[-1] != k.shape[2]:
        return "the mask does not have two or four axes, with an entry for each key"
    for size, whole in zip(mask.shape, q.shape[4 - mask.dim() : 3], strict=False):
        if size != 1 and size != whole:
            return "the mask does not broadcast to the scores"
    return None
