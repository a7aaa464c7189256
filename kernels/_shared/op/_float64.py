"""The steps that the ops' backward formulas share. The CPU runs them in float64."""

from typing import Any

import torch
from torch import Tensor


def widened(*arguments: Any) -> list[Any]:
    """Returns the arguments, with a contiguous float64 copy of each floating-point tensor."""
    return [
        each.double().contiguous()
        if isinstance(each, Tensor) and each.is_floating_point()
        else each
        for each in arguments
    ]


def vectors(values: Tensor, table: Tensor | None, choice: Tensor | None) -> Tensor:
    """Returns the vector of each row or of each sample, as modulation.h does."""
    summed = values if table is None else table + values
    return (
        summed if choice is None else torch.where(choice[..., None], summed[:, 1:], summed[:, :1])
    )


def gradient_of_values(terms: Tensor, values: Tensor, choice: Tensor | None) -> Tensor:
    """Sums `terms`, the gradient of each row's vector, over the rows that share one."""
    if choice is None:
        return terms.sum_to_size(values.shape)
    chosen = choice[..., None]
    return torch.stack([terms.where(~chosen, 0).sum(1), terms.where(chosen, 0).sum(1)], 1)


def gradient_of_table(terms: Tensor, table: Tensor, indices: Tensor) -> Tensor:
    """Sums `terms`, which are (..., S, H), over the positions that read each row of the table."""
    every = indices.expand(terms.shape[:-1]).flatten()
    return torch.zeros_like(table).index_add_(0, every, terms.flatten(0, -2))


def norm_backward(x: Tensor, h: Tensor, eps: float, layer: bool = False) -> tuple[Tensor, Tensor]:
    """Returns an RMSNorm or LayerNorm of x, and x's gradient if `h` is that of the result."""

    def centred(rows: Tensor) -> Tensor:
        return rows - rows.mean(-1, keepdim=True) if layer else rows

    rstd = (centred(x).square().mean(-1, keepdim=True) + eps).rsqrt()
    normed = rstd * centred(x)
    return normed, rstd * (centred(h) - normed * (h * normed).mean(-1, keepdim=True))
