"""The sizes that the kernels are built for."""

import torch
from torch import Tensor

HEAD_SIZE = 128
HEAD_SIZES = (HEAD_SIZE,)
BLOCK = 64  # The rows that Sol routes together.


def blocks_in(rows: int) -> int:
    return (rows + BLOCK - 1) // BLOCK


def empty_mask(q: Tensor, wanted: bool) -> Tensor:
    side = blocks_in(q.shape[2]) if wanted else 0
    return q.new_empty((*q.shape[:2], side, side), dtype=torch.bool)
