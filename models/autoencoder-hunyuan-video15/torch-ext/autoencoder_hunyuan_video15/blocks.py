"""Walks through the blocks of the decoder or the encoder."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import Maps, Network, called, convolve
from ._steps.decoders.videos import Norm, by_pixel, from_pixels, joined, padded, unchanged

STOCK_PADDING = (1, 1, 1, 1, 2, 0)


@dataclass(frozen=True)
class Walk:
    """One call of the decoder or the encoder."""

    network: Network
    call: Call

    def first(self, conv: Any, x: Tensor) -> Maps:
        maps = Maps.of(x)
        if self.network.inlines(self.call, conv, maps, "CausalConv3d"):
            return self._convolve(conv, None, maps)
        return called(conv, maps)

    def last(self, module: Any, x: Maps) -> Tensor:
        norm, activation, conv = module.norm_out, module.conv_act, module.conv_out
        roles = (norm, "RMS_norm"), (activation, "SiLU"), (conv, "CausalConv3d")
        if all(self.network.inlines(self.call, each, x, name) for each, name in roles):
            return self._convolve(conv, Norm.of(norm), x).as_stock()
        out: Tensor = conv(activation(norm(x.as_stock())))
        return out

    def middle(self, block: Any, x: Maps) -> Maps:
        if not self.network.enters(self.call, block, x, "MidBlock"):
            return called(block, x)
        x = self._resnet(block.resnets[0], x)
        for attention, resnet in zip(block.attentions, block.resnets[1:], strict=False):
            if self.network.enters(self.call, attention, x, "AttnBlock"):
                x = Maps.of(_attend(attention, x.as_stock()))
            elif attention is not None:
                x = called(attention, x)
            x = self._resnet(resnet, x)
        return x

    def block(self, block: Any, x: Maps) -> Maps:
        if not self.network.enters(self.call, block, x, "UpBlock3D", "DownBlock3D"):
            return called(block, x)
        for resnet in block.resnets:
            x = self._resnet(resnet, x)
        for upsampler in getattr(block, "upsamplers", None) or ():
            x = self._upsample(upsampler, x)
        for downsampler in getattr(block, "downsamplers", None) or ():
            x = called(downsampler, x)
        return x

    def _convolve(
        self,
        causal: Any,
        norm: Norm | None,
        x: Maps,
        keeps: bool = False,
        residual: Maps | None = None,
    ) -> Maps:
        whole = padded(self.call, norm, x, (2, 0, 1, False), _stock_padded, keeps=keeps)
        return convolve(self.call, causal.conv, whole, residual=residual)

    def _resnet(self, block: Any, x: Maps) -> Maps:
        if not self.network.inlines(self.call, block, x, "ResnetBlock"):
            return called(block, x)
        branch = self._convolve(block.conv1, Norm.of(block.norm1), x, keeps=True)
        residual = x if block.conv_shortcut is None else None
        branch = self._convolve(block.conv2, Norm.of(block.norm2), branch, residual=residual)
        if block.conv_shortcut is not None:
            x = convolve(self.call, block.conv_shortcut, unchanged(self.call, x))
        return joined(branch, x)

    def _upsample(self, block: Any, x: Maps) -> Maps:
        # With an axis of size 1, the stock code's result may be a view with other strides.
        is_whole = min(x.values.shape[2:]) > 1
        if not (is_whole and self.network.inlines(self.call, block, x, "Upsample")):
            return called(block, x)
        branch, shortcut = by_pixel(self._convolve(block.conv, None, x, keeps=True)), by_pixel(x)
        samples, frames, height, width, packed = branch.shape
        times = 1 + block.add_temporal_upsample
        size = samples, times * (frames - 1) + 1, 2 * height, 2 * width, packed // (4 * times)
        out = branch.new_empty(size)
        if times == 1:
            _add_spread(branch, shortcut, out, 1)
        else:  # The first frame is not doubled, and half of its channels are dropped.
            _add_spread(branch[:, :1], shortcut[:, :1], out[:, :1], 1)
            _add_spread(branch[:, 1:], shortcut[:, 1:], out[:, 1:], 2)
        return from_pixels(out)


def _add_spread(branch: Tensor, shortcut: Tensor, out: Tensor, times: int) -> None:
    """Spreads each pixel's channels over `times` x 2 x 2 pixels. The shortcut's are repeated."""

    def spread(x: Tensor) -> Tensor:
        return x.view(*x.shape[:4], times, 2, 2, -1).permute(0, 1, 4, 2, 5, 3, 6, 7)

    shortcut = spread(shortcut).unsqueeze(-1)
    shape = *shortcut.shape[:-1], -1
    torch.add(spread(branch)[..., : out.shape[-1]].view(shape), shortcut, out=out.view(shape))


def _attend(block: Any, x: Tensor) -> Tensor:
    """The stock code fills its mask with one launch for each row."""
    normed = block.norm(x)
    samples, channels, frames, height, width = x.shape
    q, k, v = (
        each(normed).reshape(samples, channels, -1).permute(0, 2, 1).unsqueeze(1).contiguous()
        for each in (block.to_q, block.to_k, block.to_v)
    )
    rows, pixels = frames * height * width, height * width
    mask = q.new_full((rows, rows), -torch.inf)
    for start in range(0, rows, pixels):
        mask[start : start + pixels, : start + pixels] = 0
    out = functional.scaled_dot_product_attention(
        q, k, v, mask.unsqueeze(0).expand(samples, -1, -1)
    )
    out = out.squeeze(1).reshape(samples, frames, height, width, channels).permute(0, 4, 1, 2, 3)
    total: Tensor = block.proj_out(out) + x
    return total


def _stock_padded(x: Tensor, *padding: int) -> Tensor:
    return functional.pad(x, STOCK_PADDING, "replicate")
