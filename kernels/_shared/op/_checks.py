"""Checks that only Python can make."""

import torch
from torch import Tensor

from ._torch import NORM_AUTOCASTS


def refuse_autocast_norm(op: str, x: Tensor) -> None:
    if NORM_AUTOCASTS and x.is_cuda and x.dtype != torch.float32 and torch.is_autocast_enabled():
        raise ValueError(
            f"{op}: under CUDA autocast this torch computes RMSNorm and what follows in float32; "
            "pass float32 tensors, or call it outside autocast"
        )


def as_batch(x: Tensor) -> Tensor:
    """(..., positions, width) as (batch, positions, width). A lower rank is left to be refused."""
    return x[None] if x.dim() == 2 else x.flatten(0, -3) if x.dim() > 3 else x
