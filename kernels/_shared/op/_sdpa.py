"""What the attention ops share: torch's forward with its log-sum-exp, layouts, and autograd."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from ._torch import without_dispatch_modes, without_function_modes

# What torch.nn.functional exports, where other libraries replace it. Unlike the ATen op, it lets a
# tensor's subclass take the call.
sdpa: Callable[..., Tensor] = torch._C._nn.scaled_dot_product_attention

# What it chooses with, and among.
attention_choice = torch._fused_sdp_choice
_cudnn = torch.ops.aten._scaled_dot_product_cudnn_attention
_efficient = torch.ops.aten._scaled_dot_product_efficient_attention
_flash = torch.ops.aten._scaled_dot_product_flash_attention
_flash_for_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
_math = torch.ops.aten._scaled_dot_product_attention_math

CUDNN, EFFICIENT = SDPBackend.CUDNN_ATTENTION.value, SDPBackend.EFFICIENT_ATTENTION.value
FLASH, MATH = SDPBackend.FLASH_ATTENTION.value, SDPBackend.MATH.value

# What torch has cuDNN add for a False of the mask: -65,504, rounded. Some releases add -inf.
HIDDEN = {torch.bfloat16: -65536.0, torch.float16: -65504.0}


def autocast(*tensors: Tensor | None) -> list[Any]:
    """Casts as autocast does for scaled_dot_product_attention."""
    cast = []
    for x in tensors:
        if x is not None and x.is_floating_point() and x.dtype != torch.float64:
            device = "cuda" if x.is_cuda else "cpu"
            if torch.is_autocast_enabled(device) and (x.is_cuda or x.is_cpu):
                x = x.to(torch.get_autocast_dtype(device))
        cast.append(x)
    return cast


def usual_backend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> int:
    """Returns torch's choice for such tensors of ordinary sizes. A compiler can trace this."""
    has_gaps = False
    for x in (q, k, v, mask):
        if x is not None and x.stride(-1) != 1:
            has_gaps = True
    is_grouped = False
    if q.dim() == k.dim() == 4 and q.shape[1] != k.shape[1]:
        is_grouped = True
    backend: int = _ask_torch(q.device, mask is not None, has_gaps, is_grouped)
    return backend


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _ask_torch(device: torch.device, is_masked: bool, has_gaps: bool, is_grouped: bool) -> int:
    with without_function_modes(), without_dispatch_modes():
        x = torch.empty(1, 1, 128, 128, dtype=torch.float16, device=device)
        q, mask = x.new_empty(1, 1 + is_grouped, 128, 128), x if is_masked else None
        return attention_choice(q.mT if has_gaps else q, x, x, mask, enable_gqa=is_grouped)


def run_backend(
    backend: int,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    scale: float,
    is_causal: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """Runs one of torch's backends, whatever the process's settings allow, and changes none.

    Also returns each row's log-sum-exp, if the backend gives that and there is no mask.
    """
    if mask is not None and mask.dtype == torch.bool:
        hidden = HIDDEN[q.dtype] if backend == CUDNN else -math.inf
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill_(~mask, hidden)
    options = {"scale": scale, "is_causal": is_causal}
    if backend == CUDNN:
        out, lse, *_ = _cudnn(q, k, v, mask, True, **options)
    elif backend == FLASH and q.is_cuda:
        out, lse, *_ = _flash(q, k, v, **options)
    elif backend == FLASH:
        out, lse = _flash_for_cpu(q, k, v, attn_mask=mask, **options)
    elif backend == EFFICIENT:
        if mask is not None:  # Its rows must be aligned.
            keys = k.shape[2]
            mask = torch.constant_pad_nd(mask, (0, -keys % 16))[..., :keys].expand(*q.shape[:3], -1)
        out, lse = _efficient(q, k, v, mask, False, **options)[0], None
    else:
        out, lse = _math(q, k, v, mask, enable_gqa=q.shape[1] != k.shape[1], **options)[0], None
    if lse is None or mask is not None:
        return out.detach(), None  # Autograd restricts a result that is a view.
    return out.detach(), lse.reshape(q.shape[:3]).contiguous()


def empty_like(x: Tensor, backend: int | None = None) -> Tensor:
    """Allocates what that backend of torch's returns for the queries `x`, by default cuDNN.

    Our kernels lay out their results like cuDNN, and arguments.h has the same rule.
    """
    batch, heads, rows, size = x.shape
    if backend == EFFICIENT:
        return x.new_empty(batch, rows, heads, size).transpose(1, 2)
    if backend != MATH and x.stride(3) == 1 and (like := torch.empty_like(x)).stride(3) == 1:
        return like
    return x.new_empty(x.shape)


def empty_lse(q: Tensor) -> Tensor:
    return q.new_empty(q.shape[:3], dtype=torch.float32)


def empty_gradients(grad: Tensor, out: Tensor, lse: Tensor, *call: Any) -> tuple[Tensor, ...]:
    return tuple(map(empty_like, call[:3]))


def laid_out_like(q: Tensor, out: Tensor, backend: int | None = None) -> Tensor:
    """Gives `out` the strides of `empty_like(q, backend)`, which a compiler expects."""
    if backend not in (EFFICIENT, MATH) and out.stride() == q.stride() and q.stride(3) == 1:
        return out
    wanted = empty_like(q, backend)
    return out if out.stride() == wanted.stride() else wanted.copy_(out).detach()


def save_for_backward(ctx: Any, inputs: Sequence[Any], output: tuple[Tensor, Tensor]) -> None:
    """Keeps the output and its log-sum-exp, q, k, v, two more tensors, and the options."""
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.options = inputs[5:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)


def gradients_by(backward: Callable[..., Sequence[Tensor]]) -> Callable[..., Any]:
    """Makes autograd's formula of `backward(tensors, *options)`, whose first tensor is out.grad."""

    def gradients(ctx: Any, grad: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
        if grad is None:
            return (None,) * (5 + len(ctx.options))
        return *backward((grad, *ctx.saved_tensors), *ctx.options), *[None] * (2 + len(ctx.options))

    return gradients
