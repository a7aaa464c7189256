"""Whose kernel a call gets. Each `why_not` returns the reason against ours, or None."""

import functools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter, attention

from ._sdpa import CUDNN, FLASH, HIDDEN, attention_choice, usual_backend
from ._torch import in_functorch_transform

HEAD_SIZES = (64, 128)

_TILE = 128
_cached_properties = functools.cache(torch.cuda.get_device_properties)
_OTHER_BACKEND = {
    backend.value: f"torch chooses its {name} backend, whose bytes our forward does not have"
    for name, backend in attention.SDPBackend.__members__.items()
}


class Call(NamedTuple):
    """With `seen`, the mask is its view as a mask of keys."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    seen: Tensor | None
    scale: float | None
    is_causal: bool = False
    enable_gqa: bool = False


def why_not_kernels(call: Call) -> str | None:
    """Says what rules out both the forward and the backward. A compiler can trace this."""
    q, k, v, mask, seen, scale, is_causal, enable_gqa = call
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
    if keys != v.shape or keys[0] != shape[0] or keys[3] != shape[3]:
        return "k and v do not have the batch and head size of q"
    if q.numel() == 0 or k.numel() == 0:
        return "a tensor is empty"
    if keys[1] != shape[1] and (not enable_gqa or mask is not None or shape[1] % keys[1]):
        return "k and v have neither the heads of q, nor one for each group of them and no mask"
    if type(is_causal) is not bool or type(enable_gqa) is not bool:
        return "is_causal or enable_gqa is no bool"
    if is_causal and (mask is not None or keys[2] != shape[2]):
        return "it is causal, but has a mask or not as many keys as queries"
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


def backend_to_equal(call: Call, even_if_slower: bool) -> int | str:
    """Returns the backend that our forward should stand in for, or else the reason against that.

    The speeds are as measured on an H100. A compiler can trace this.
    """
    q, k, v, mask, _, scale, is_causal, enable_gqa = call
    is_traced = torch.compiler.is_compiling()
    gpu = (torch.cuda.get_device_properties if is_traced else _cached_properties)(q.device)
    if gpu.major != 9:
        return "our forward is for Hopper GPUs"
    batch, heads, queries, size = q.shape
    keys, processors = k.shape[2], gpu.multi_processor_count
    if not even_if_slower:
        tiles, few_keys = (queries + _TILE - 1) // _TILE, (3 if is_causal else 2) * _TILE
        if batch * heads * tiles < processors or keys <= few_keys:
            return "torch's kernel is as fast on so few queries or keys"
        if mask is not None and is_dense(mask) and 4 * _count_masks(mask) > batch * heads:
            return "torch's kernel is as fast under a dense mask that fewer than four heads share"
    if queries == 1:
        return "torch has other kernels for a single query"

    if is_traced:
        backend = usual_backend(q, k, v, mask)
    elif mask is None:
        backend = attention_choice(q, k, v, None, 0, is_causal, scale=scale, enable_gqa=enable_gqa)
    else:
        backend = backend_for(call)
    if backend == CUDNN:
        if not even_if_slower and mask is None and size == 64:
            return "cuDNN is as fast on heads of 64 with no mask"
    elif backend == FLASH:
        if not is_traced and (other := attention.current_flash_attention_impl()):
            return f"{other} has taken the place of torch's flash kernel"
        # It wants blocks of 64 queries for 80% of twice the multiprocessors.
        if 5 * batch * heads * ((queries + 63) // 64) < 8 * processors and keys > _TILE:
            return "the flash backend may split the keys of so few queries"
    else:
        return _OTHER_BACKEND[backend]
    return backend


def backend_for(call: Call) -> int:
    """Returns the backend that torch would choose."""
    q, k, v, mask, seen, scale, is_causal, enable_gqa = call
    if mask is not None and seen is not None:
        mask = mask.expand(-1, 1, q.shape[2], -1)  # As large as torch would get it.
    return attention_choice(q, k, v, mask, 0.0, is_causal, scale=scale, enable_gqa=enable_gqa)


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
