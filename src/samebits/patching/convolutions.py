"""Tells `place` of each convolution that a layer is about to plan.

The op's first plan of a kind runs torch's convolution where no dispatch mode can see it. Short of
memory, torch would silently take one with other bytes there, and keep that.
"""

from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from math import prod

from torch import Tensor

from ..hosts.torch_settings import kernel_settings

Listener = Callable[[Hashable, int], None]  # Takes the kind, and the bytes that its trial needs.
LISTENER: ContextVar[Listener | None] = ContextVar("samebits_convolutions", default=None)

_COPIES = 4  # The most that a trial holds of each tensor, with those in cuDNN's workspace.


def announce(
    shape: Sequence[int],
    strides: Sequence[int],
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    zeros: Sequence[int],
) -> None:
    if listener := LISTENER.get():
        sizes = map(tuple, (shape, strides, weight.shape, stride, padding, zeros))
        kind = *sizes, weight.dtype, *kernel_settings(weight.device.type).values()
        listener(kind, _COPIES * _elements(shape, weight, stride, zeros) * weight.itemsize)


def _elements(
    shape: Sequence[int], weight: Tensor, stride: Sequence[int], zeros: Sequence[int]
) -> int:
    """Counts those of the padded input, the weight, and at least the result."""
    samples, channels, *sides = shape
    places = prod(n + sum(zeros[2 * i : 2 * i + 2]) for i, n in enumerate(reversed(sides)))
    return samples * places * (channels + -(-weight.shape[0] // prod(stride))) + weight.numel()
