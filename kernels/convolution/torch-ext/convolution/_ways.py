"""The ways to run a convolution on maps whose channels are last, from the fastest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ._call import call
from ._maps import ALIGNMENT, aligned, channels_last
from ._ops import ops

Sizes = tuple[int, ...]

KERNEL_CAPABILITIES = [(9, 0)]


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
    ) -> Tensor:
        """Returns the result with its channels last. Only the kernel takes the last two."""
        if self.last_tap:
            flat = Way(self.zeros[:4], self.stride[1:], self.padding[1:], chunk=self.chunk)
            return flat.run(x[:, :, 0], weight[:, :, -1], bias).unsqueeze(2)
        if not self.chunk:
            out = self.in_torch(channels_last(self.padded(x)), channels_last(weight), None)
            return out if bias is None else out.add_(bias.view(-1, *[1] * (x.dim() - 2)))
        frames = [self.padding[0] + each for each in self.zeros[4:] or (0, 0)]
        videos = [None if each is None else _as_video(each) for each in (x, weight, before)]
        tensors = *videos[:2], None if bias is None else aligned(bias), videos[2]
        options = *(frames if x.dim() == 5 else (0, 0)), self.padding[-1] == 1, upsample, self.chunk
        result: Tensor = call(ops.convolve.default, tensors, *options)
        return result if x.dim() == 5 else result.squeeze(2)


def ways_for(
    stock: Way, shape: Sizes, weight_shape: Sizes, dtype: torch.dtype, device: torch.device
) -> Iterator[Way]:
    """Yields those that may have the bytes of `stock`, and are faster."""
    ways = [stock]
    if any(stock.zeros) and not any(stock.padding) and len(set(stock.zeros[:4])) == 1:
        side, frames = stock.zeros[0], stock.zeros[4:]
        way = Way((0, 0, 0, 0, *frames), stock.stride, (0, side, side)[-len(stock.stride) :])
        is_alone = any(frames) and shape[2] == 1 and frames == (weight_shape[2] - 1, 0)
        ways = [*[way._replace(last_tap=True)] * is_alone, way, stock]
    for way in ways:
        if _kernel_takes(way, weight_shape, dtype, device) and _kernel_gains(weight_shape, dtype):
            yield from (way._replace(chunk=chunk) for chunk in (128, 64))
        yield way


def _kernel_takes(way: Way, weight_shape: Sizes, dtype: torch.dtype, device: torch.device) -> bool:
    is_plain = set(way.stride) == {1} and way.padding[-2:] in ((0, 0), (1, 1))
    if not is_plain or any(way.zeros[:4]) or weight_shape[-2:] != (3, 3):
        return False
    if weight_shape[1] * dtype.itemsize % ALIGNMENT or (dtype == torch.float32 and not uses_tf32()):
        return False
    return torch.cuda.get_device_capability(device) in KERNEL_CAPABILITIES


def _kernel_gains(weight_shape: Sizes, dtype: torch.dtype) -> bool:
    """cuDNN is as fast in half floats if both numbers of channels fill its tiles."""
    return dtype == torch.float32 or any(channels % 128 for channels in weight_shape[:2])


def uses_tf32() -> bool:
    cudnn: Any = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32")


def _as_video(tensor: Tensor) -> Tensor:
    return channels_last(tensor if tensor.dim() == 5 else tensor.unsqueeze(2))
