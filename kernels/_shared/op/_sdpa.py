"""What the attention ops take from torch's."""

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from . import _torch

# Not by the name in torch.nn.functional, which other libraries replace.
sdpa = torch.ops.aten.scaled_dot_product_attention.default


def autocast(x: Tensor) -> Tensor:
    """As autocast does for scaled_dot_product_attention."""
    device = "cuda" if x.is_cuda else "cpu"
    if not (torch.is_autocast_enabled(device) and (x.is_cuda or x.is_cpu)):
        return x
    eligible = x.is_floating_point() and x.dtype != torch.float64
    return x.to(torch.get_autocast_dtype(device)) if eligible else x


def with_lse(q: Tensor, k: Tensor, v: Tensor, scale: float) -> tuple[Tensor, Tensor | None]:
    """torch's output, and each row's log-sum-exp if its kernel gives that.

    scaled_dot_product_attention chooses and calls like this, but hides the second result.
    """
    choice = _torch.attention_choice(q, k, v, scale=scale)
    if choice == SDPBackend.CUDNN_ATTENTION.value:
        results = _torch.cudnn_attention(q, k, v, None, True, scale=scale)
    elif choice == SDPBackend.FLASH_ATTENTION.value and q.is_cuda:
        results = _torch.flash_attention(q, k, v, scale=scale)
    elif choice == SDPBackend.FLASH_ATTENTION.value:
        results = _torch.flash_attention_for_cpu(q, k, v, scale=scale)
    else:
        return sdpa(q, k, v, scale=scale), None
    return results[0], results[1].reshape(q.shape[:3]).contiguous()


def empty_like(x: Tensor) -> Tensor:
    """Contiguous, or a transposed (B, N, heads, size) if x is one, so its heads merge freely."""
    _, heads, rows, size = x.shape
    if x.numel() == 0 or heads == 1 or rows == 1 or x.stride(1) >= x.stride(2):
        return x.new_empty(x.shape)
    return x.new_empty_strided(x.shape, (rows * heads * size, size, heads * size, 1))


def empty_lse(q: Tensor) -> Tensor:
    return q.new_empty(q.shape[:3], dtype=torch.float32)


def laid_out_like(q: Tensor, out: Tensor) -> Tensor:
    """With the strides of `empty_like(q)`, which a compiler has been told to expect."""
    wanted = empty_like(q.new_empty_strided(q.shape, q.stride(), device="meta")).stride()
    pairs = zip(out.stride(), wanted, q.shape, strict=True)
    if all(found == stride or size == 1 for found, stride, size in pairs):
        return out.as_strided(q.shape, wanted).detach()  # Autograd restricts views.
    return empty_like(q).copy_(out)
