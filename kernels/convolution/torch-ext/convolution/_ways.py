"""The ways to run a convolution on maps whose channels are last, from the fastest."""

from collections.abc import Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ._launches import MOST_TAPS, arranged, convolve
from ._maps import ALIGNMENT, channels_last

Sizes = tuple[int, ...]

KERNEL_CAPABILITIES = [(9, 0)]
_TILE_SIDE = 16


class Way(NamedTuple):
    """How to run a convolution.

    Attributes:
        zeros: What `F.pad` adds first. `stride` and `padding` are the convolution's own.
        last_tap: A single frame follows causal zeros, whose products are left out.
        chunk: For the kernel, the bytes of a pixel that it sums over all taps. 0 for cuDNN.
    """

    zeros: Sizes
    stride: Sizes
    padding: Sizes
    last_tap: bool = False
    chunk: int = 0

    def padded(self, x: Tensor) -> Tensor:
        return functional.pad(x, self.zeros) if any(self.zeros) else x

    def in_torch(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        convolve = functional.conv2d if x.dim() == 4 else functional.conv3d
        return convolve(x, weight, bias, self.stride, self.padding)

    def run(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        before: Tensor | None = None,
        upsample: bool = False,
        residual: Tensor | None = None,
        channels_first: bool = False,
    ) -> Tensor:
        """Convolves. Only the kernel takes the arguments after the bias."""
        way, weight = self, arranged(weight, self.last_tap)
        if self.last_tap:
            way = Way(self.zeros[:4], self.stride[1:], self.padding[1:])
            x, residual = x.squeeze(2), None if residual is None else residual.squeeze(2)
        if self.chunk:
            frames = (
                [way.padding[0] + n for n in way.zeros[4:] or (0, 0)] if x.dim() == 5 else (0, 0)
            )
            options = *frames, way.padding[-1] == 1, upsample, self.chunk, channels_first
            out = convolve(x, weight, bias, before, residual, *options)
        else:
            out = way.in_torch(channels_last(way.padded(x)), weight, None)
            out = out if bias is None else out.add_(bias.view(-1, *[1] * (x.dim() - 2)))
        return out.unsqueeze(2) if self.last_tap else out


def ways_for(
    stock: Way, shape: Sizes, weight_shape: Sizes, dtype: torch.dtype, device: torch.device
) -> Iterator[Way]:
    """Yields those that may have the bytes of `stock`, and are faster."""
    ways = [stock]
    if any(stock.zeros) and not any(stock.padding) and len(set(stock.zeros[:4])) == 1:
        side, frames = stock.zeros[0], stock.zeros[4:]
        way = Way((0, 0, 0, 0, *frames), stock.stride, (0, side, side)[-len(stock.stride) :])
        is_alone = any(frames) and shape[2] == 1 and frames == (weight_shape[2] - 1, 0)
        is_alone = is_alone and prod(weight_shape[2:]) <= MOST_TAPS
        ways = [*[way._replace(last_tap=True)] * is_alone, way, stock]
    for way in ways:
        sides = tuple(size + 2 * way.padding[-1] - 2 for size in shape[-2:])
        if _kernel_takes(way, weight_shape, dtype, device) and _kernel_gains(
            sides, weight_shape, dtype
        ):
            yield from (
                way._replace(chunk=chunk)
                for chunk in ((128, 64) if dtype.itemsize == 2 else (128,))
            )
        yield way


def _kernel_takes(way: Way, weight_shape: Sizes, dtype: torch.dtype, device: torch.device) -> bool:
    is_plain = set(way.stride) == {1} and way.padding[-2:] in ((0, 0), (1, 1))
    if not is_plain or any(way.zeros[:4]) or weight_shape[-2:] != (3, 3):
        return False
    if weight_shape[1] * dtype.itemsize % ALIGNMENT or (dtype == torch.float32 and not uses_tf32()):
        return False
    return torch.cuda.get_device_capability(device) in KERNEL_CAPABILITIES


def _kernel_gains(sides: Sizes, weight_shape: Sizes, dtype: torch.dtype) -> bool:
    """cuDNN is nearly as fast if the channels fill its tiles, and wastes none at the edges."""
    if any(channels % 128 for channels in weight_shape[:2]):
        return True
    filled = prod(side / (side + -side % _TILE_SIDE) for side in sides)
    return filled > (0.8 if dtype == torch.float32 else 0.9)


def uses_tf32() -> bool:
    cudnn: Any = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32")
