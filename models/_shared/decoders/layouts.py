"""The strides that a tensor has in the stock model, while ours has others.

They decide the order of torch's sums, cuDNN's choice of kernel, and what a hook sees. torch's rules
for them turn even on axes of size 1. So a miniature of the tensor goes through the stock code's
operations, and torch itself says what comes out.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache, lru_cache
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ._maps import with_strides
from ._torch import without_dispatch_modes

_LONGEST = 3  # So that the last two frames of several are still a slice.
_MOST_KEPT = 1 << 12


class Layout(NamedTuple):
    """The sizes, the strides and the device of a miniature."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    device: torch.device

    @classmethod
    def of(cls, tensor: Tensor, strides: tuple[int, ...] | None = None) -> "Layout":
        """Returns a tensor's, or the one that it would have with other strides."""
        return _shrunk(cls(tensor.shape, strides or tensor.stride(), tensor.device))

    def strides_for(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Returns those of a dense tensor whose axes are in this order."""
        return _dense_strides(self, tuple(shape))

    def applied_to(self, tensor: Tensor) -> Tensor:
        """Returns the tensor with these strides. It is copied only if its elements must move."""
        return with_strides(tensor, self.strides_for(tensor.shape))

    def miniature(self) -> Tensor:
        return torch.empty_strided(
            self.sizes, self.strides, dtype=torch.float32, device=self.device
        )


@lru_cache(_MOST_KEPT)
def _dense_strides(layout: Layout, shape: tuple[int, ...]) -> tuple[int, ...]:
    axes = list(zip(layout.sizes, layout.strides, shape, strict=True))
    return tuple(
        prod(size for own, step, size in axes if own > 1 and step < stride)
        for stride in layout.strides
    )


@lru_cache(_MOST_KEPT)
def _shrunk(whole: Layout) -> Layout:
    sizes = tuple(min(size, _LONGEST) for size in whole.sizes)
    return Layout(sizes, whole.strides_for(sizes), whole.device)


@cache
def after(operation: Callable[..., Tensor], *arguments: Hashable) -> Layout:
    """Returns the layout of an operation's result. Each `Layout` stands for a tensor.

    The answer is kept for good, so the operation must be a function of a module, not a closure.
    """
    with without_dispatch_modes():
        given = (each.miniature() if isinstance(each, Layout) else each for each in arguments)
        return Layout.of(operation(*given))
