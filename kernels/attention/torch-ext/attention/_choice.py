"""Whose kernel a call gets. Each function returns the reason against ours, or None."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter
from torch.nn.attention import SDPBackend

from ._private import without_dispatch_modes, without_function_modes
from ._torch import attention_choice, in_functorch_transform

HEAD_SIZES = (64, 128)
CUDNN, MATH = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.MATH.value

_TILE = 128
_BACKENDS = {backend.value: name for name, backend in SDPBackend.__members__.items()}


class Call(NamedTuple):
    """With `seen`, the mask is its view as a mask of keys."""

    q: Tensor
    k: Tensor
    v: Tensor
    mask: Tensor | None
    seen: Tensor | None
    scale: float | None

    @property
    def tensors(self) -> tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None]:
        return self.q, self.k, self.v, self.mask, self.seen

    @property
    def hidden(self) -> float:
        """-65,504 in q's dtype, which is what torch has cuDNN add for a False of the mask."""
        return -65536.0 if self.q.dtype == torch.bfloat16 else -65504.0

    @property
    def has_dense_mask(self) -> bool:
        return self.mask is not None and self.mask.shape[-2] > 1 and self.mask.stride(-2) != 0


def against_kernels(call: Call) -> str | None:
    """What rules out both the forward and the backward. A compiler can trace this."""
    q, k, v, mask, seen, scale = call
    given = [x for x in call.tensors if x is not None]
    for x in given:
        if not x.is_cuda or x.device != q.device:
            return f"a tensor is on {x.device}, and not all are on one CUDA GPU"
    # torch.export passes stand-ins for plain tensors.
    has_own_types = torch.compiler.is_dynamo_compiling() or not torch.compiler.is_compiling()
    if has_own_types and any(type(x) is not Tensor and type(x) is not Parameter for x in given):
        return "a tensor is of a subclass"
    if q.dtype not in (torch.bfloat16, torch.float16) or not q.dtype == k.dtype == v.dtype:
        return "q, k and v are not all bfloat16 or all float16"
    if q.is_nested or k.is_nested or v.is_nested or q.dim() != 4 or k.dim() != 4:
        return "q, k and v are not (B, heads, N, head size)"
    if q.shape[3] not in HEAD_SIZES:
        return "the head size is neither 64 nor 128"
    if k.shape != v.shape or k.shape[:2] != q.shape[:2] or k.shape[3] != q.shape[3]:
        return "k and v do not have the batch, heads and head size of q"
    if q.numel() == 0 or k.numel() == 0:
        return "a tensor is empty"
    if scale is not None and not 1e-30 < scale < 1e30:
        return "the scale is not a positive number of ordinary size"
    if not torch.compiler.is_compiling() and in_functorch_transform():
        return "a transform of torch.func is under way"
    return None if mask is None or seen is not None else _against_mask(mask, q, k)


def against_forward(call: Call, even_if_slower: bool) -> str | None:
    """What the GPU and the shapes say of a call that we can serve. A compiler can trace this."""
    gpu = torch.cuda.get_device_properties(call.q.device)
    if gpu.major != 9:
        return "our forward is for Hopper GPUs"
    if not even_if_slower and (reason := _why_slower(call, gpu.multi_processor_count)):
        return f"torch's kernel is as fast {reason}"
    return "cuDNN has another kernel for a single query" if call.q.shape[2] == 1 else None


def against_backend(backend: int) -> str | None:
    if backend == CUDNN:
        return None
    return f"torch chooses its {_BACKENDS[backend]} backend, and our forward is cuDNN's"


def backend_for(call: Call) -> int:
    """The one that torch would choose."""
    q, k, v, mask, seen, scale = call
    if mask is not None and seen is not None:
        mask = mask.expand(-1, 1, q.shape[2], -1)  # As large as torch would get it.
    return attention_choice(q, k, v, mask, scale=scale)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def usual_backend(device: torch.device) -> int:
    """The one that torch's settings give an ordinary call. A compiler asks this while it traces."""
    with without_function_modes(), without_dispatch_modes():
        x = torch.empty(1, 1, _TILE, HEAD_SIZES[0], dtype=torch.float16, device=device)
        return attention_choice(x, x, x)


def _against_mask(mask: Tensor, q: Tensor, k: Tensor) -> str | None:
    if mask.dtype not in (torch.bool, q.dtype):
        return "the mask is neither boolean nor of q's dtype"
    if mask.requires_grad:
        return "the mask requires a gradient"
    if mask.dim() not in (2, 4) or mask.shape[-1] != k.shape[2]:
        return "the mask does not have two or four axes, with an entry for each key"
    wanted = q.shape[4 - mask.dim() : 3]
    if any(size != 1 and size != whole for size, whole in zip(mask.shape, wanted, strict=False)):
        return "the mask does not broadcast to the scores"
    return None


def _why_slower(call: Call, processors: int) -> str | None:
    """As measured on an H100."""
    batch, heads, queries, size = call.q.shape
    if (
        batch * heads * ((queries + _TILE - 1) // _TILE) < processors
        or call.k.shape[2] <= 2 * _TILE
    ):
        return "on so few queries or keys"
    if call.mask is None:
        return "on heads of 64 with no mask" if size == 64 else None
    steps = zip(call.mask.shape[:-2], call.mask.stride(), strict=False)
    masks = math.prod([count for count, stride in steps if stride != 0])
    if call.has_dense_mask and 4 * masks > batch * heads:
        return "under a dense mask that fewer than four heads share"
    return None
