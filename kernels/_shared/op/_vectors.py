"""What modulation.h does, for the CPU."""

import torch
from torch import Tensor


def vectors(values: Tensor, table: Tensor | None, choice: Tensor | None) -> Tensor:
    """Those of each row, or of each sample."""
    summed = values if table is None else table + values
    return (
        summed if choice is None else torch.where(choice[..., None], summed[:, 1:], summed[:, :1])
    )


def gradient_of_values(terms: Tensor, values: Tensor, choice: Tensor | None) -> Tensor:
    """`terms` has the gradient of each row's vector."""
    if choice is None:
        return terms.sum_to_size(values.shape)
    chosen = choice[..., None]
    return torch.stack([terms.where(~chosen, 0).sum(1), terms.where(chosen, 0).sum(1)], 1)
