"""The sizes that the kernels are built for, and how results lie in memory."""

import torch
from torch import Tensor

HEAD_SIZE = 128
BLOCK = 64  # The rows that Sol routes together.


def blocks_in(rows: int) -> int:
    return (rows + BLOCK - 1) // BLOCK


def empty_like(x: Tensor) -> Tensor:
    """Contiguous, or a transposed (B, N, heads, 128) if x is one, so its heads merge freely."""
    _, heads, rows, size = x.shape
    if x.numel() == 0 or heads == 1 or rows == 1 or x.stride(1) >= x.stride(2):
        return x.new_empty(x.shape)
    return x.new_empty_strided(x.shape, (rows * heads * size, size, heads * size, 1))


def empty_lse(q: Tensor) -> Tensor:
    return q.new_empty(q.shape[:3], dtype=torch.float32)


def empty_mask(q: Tensor, wanted: bool) -> Tensor:
    side = blocks_in(q.shape[2]) if wanted else 0
    return q.new_empty((*q.shape[:2], side, side), dtype=torch.bool)
