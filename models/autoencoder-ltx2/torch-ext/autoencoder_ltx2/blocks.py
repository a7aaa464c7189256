"""Walks through the blocks of the decoder or the encoder."""

from dataclasses import dataclass
from math import prod
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import Maps, Network, called, convolve
from ._steps.decoders.videos import Norm, by_pixel, from_pixels, joined, padded


@dataclass(frozen=True)
class Walk:
    """One call of the decoder or the encoder.

    Attributes:
        arguments: What the stock code passes to each of its blocks after the maps.
    """

    network: Network
    call: Call
    causal: bool
    arguments: tuple[None, ...]

    def first(self, conv: Any, x: Tensor) -> Maps:
        maps = Maps.of(x)
        if self.network.inlines(self.call, conv, maps, "CausalConv3d"):
            return self._convolve(conv, None, maps)
        return called(conv, maps, causal=self.causal)

    def last(self, module: Any, x: Maps) -> Tensor:
        norm, activation, conv = module.norm_out, module.conv_act, module.conv_out
        roles = (norm, "RMSNorm"), (activation, "SiLU"), (conv, "CausalConv3d")
        if all(self.network.inlines(self.call, each, x, name) for each, name in roles):
            return self._convolve(conv, Norm.of(norm), x).as_stock()
        out: Tensor = conv(activation(norm(x.as_stock())), causal=self.causal)
        return out

    def block(self, block: Any, x: Maps) -> Maps:
        if not self.network.enters(self.call, block, x, "MidBlock3d", "UpBlock3d", "DownBlock3D"):
            return called(block, x, *self.arguments, causal=self.causal)
        if getattr(block, "conv_in", None) is not None:
            x = self._resnet(block.conv_in, x)
        for upsampler in getattr(block, "upsamplers", None) or ():
            x = self._upsample(upsampler, x)
        for resnet in block.resnets:
            x = self._resnet(resnet, x)
        for downsampler in getattr(block, "downsamplers", None) or ():
            x = called(downsampler, x, causal=self.causal)
        return x

    def _convolve(
        self,
        causal_conv: Any,
        norm: Norm | None,
        x: Maps,
        keeps: bool = False,
        residual: Maps | None = None,
    ) -> Maps:
        conv = causal_conv.conv
        reflects = conv.padding_mode == "reflect"
        padding = (*((2, 0) if self.causal else (1, 1)), int(reflects), reflects)
        whole = padded(self.call, norm, x, padding, _stock_padded, keeps=keeps)
        return convolve(self.call, conv, whole, (0, 0, 0) if reflects else None, residual=residual)

    def _resnet(self, block: Any, x: Maps) -> Maps:
        if not self.network.inlines(self.call, block, x, "ResnetBlock3d"):
            return called(block, x, None, None, causal=self.causal)
        branch = self._convolve(block.conv1, Norm.of(block.norm1), x, keeps=True)
        return joined(self._convolve(block.conv2, Norm.of(block.norm2), branch, residual=x), x)

    def _upsample(self, block: Any, x: Maps) -> Maps:
        # With an axis of size 1, the stock code's result may be a view with other strides.
        is_whole = min(x.values.shape[2:]) > 1
        if not (is_whole and self.network.inlines(self.call, block, x, "Upsampler3d")):
            return called(block, x, causal=self.causal)
        stride = block.stride
        branch = _spread(by_pixel(self._convolve(block.conv, None, x, keeps=True)), stride)
        out = branch.new_empty(branch.shape)
        if block.residual:
            repeats = prod(stride) // block.upscale_factor, -1
            residual = _spread(by_pixel(x), stride).unsqueeze(-2)
            torch.add(branch.unflatten(-1, repeats), residual, out=out.unflatten(-1, repeats))
        else:
            out.copy_(branch)
        return from_pixels(out.flatten(5, 6).flatten(3, 4).flatten(1, 2)[:, stride[0] - 1 :])


def _spread(x: Tensor, stride: tuple[int, ...]) -> Tensor:
    """Views (N, T, H, W, C * t * h * w) as (N, T, t, H, h, W, w, C)."""
    spread: Tensor = x.unflatten(-1, (-1, *stride))
    return spread.permute(0, 1, 5, 2, 6, 3, 7, 4)


def _stock_padded(x: Tensor, front: int, back: int, margin: int, reflects: bool) -> Tensor:
    first, last = x[:, :, :1].repeat(1, 1, front, 1, 1), x[:, :, -1:].repeat(1, 1, 1, 1, 1)
    x = torch.cat([first, x, *[last] * back], 2)
    return functional.pad(x, (1, 1, 1, 1, 0, 0), "reflect") if reflects else x
