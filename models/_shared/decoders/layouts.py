"""The strides that a tensor has in the stock model, while ours has others.

They decide the order of torch's sums, cuDNN's choice of kernel, and what a hook sees. torch's rules
for them turn even on axes of size 1. So a miniature of the tensor goes through the stock code's
operations, and torch itself says what comes out.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ._torch import without_dispatch_modes

_LONGEST = 3  # So that the last two frames of several are still a slice.


class Layout(NamedTuple):
    """The sizes and strides of a miniature."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "Layout":
        sizes = tuple(min(size, _LONGEST) for size in tensor.shape)
        return cls(sizes, cls(tensor.shape, tensor.stride()).strides_for(sizes))

    def strides_for(self, shape: Sequence[int]) -> tuple[int, ...]:
        """Returns those of a dense tensor whose axes are in this order."""
        axes = list(zip(self.sizes, self.strides, shape, strict=True))
        return tuple(
            prod(size for own, step, size in axes if own > 1 and step < stride)
            for stride in self.strides
        )

    def applied_to(self, tensor: Tensor) -> Tensor:
        """Returns the tensor with these strides. It is copied only if its elements must move."""
        strides = self.strides_for(tensor.shape)
        axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
        if all(size == 1 or old == new for size, old, new in axes):
            return tensor.as_strided(tensor.shape, strides)
        return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)

    def miniature(self) -> Tensor:
        return torch.empty_strided(self.sizes, self.strides, dtype=torch.float32, device="cpu")


@cache
def after(operation: Callable[..., Tensor], *arguments: Hashable) -> Layout:
    """Returns the layout of an operation's result. Each `Layout` stands for a tensor.

    The answer is kept for good, so the operation must be a function of a module, not a closure.
    """
    with without_dispatch_modes():
        given = (each.miniature() if isinstance(each, Layout) else each for each in arguments)
        return Layout.of(operation(*given))


def channels_last(tensor: Tensor) -> Tensor:
    """Returns it with the very strides by which torch knows that layout, as a copy if need be."""
    layout = torch.channels_last if tensor.dim() == 4 else torch.channels_last_3d
    moved = tensor.contiguous(memory_format=layout).movedim(1, -1)
    return moved.view(-1).view(moved.shape).movedim(-1, 1)
