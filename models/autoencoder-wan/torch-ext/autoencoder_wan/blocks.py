"""Walks through a decoder or an encoder. Qwen-Image's classes are copies of Wan's."""

from copy import copy
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ._steps import Call
from ._steps.decoders import Maps, Network, called, has_classes
from ._steps.decoders.videos import Norm, joined, unchanged, written
from .cache import Cache, padded_convolve
from .resampling import resample, spread


@dataclass(frozen=True)
class Walk:
    """One call of a decoder or an encoder.

    Attributes:
        by_name: The stock code passes the cache to a block by keywords.
    """

    network: Network
    call: Call
    cache: Cache
    by_name: bool

    def decode(self, decoder: Any, x: Tensor, **more: Any) -> Tensor:
        maps = self._block(decoder.mid_block, self._first(decoder.conv_in, x))
        for block in decoder.up_blocks:
            if self.cache.parking and block is decoder.up_blocks[-1]:
                self.cache.parking.settle()
            maps = self._block(block, maps, **more)
        return self._last(decoder, maps)

    def encode(self, encoder: Any, x: Tensor) -> Tensor:
        maps = self._first(encoder.conv_in, x)
        for block in (*encoder.down_blocks, encoder.mid_block):
            maps = self._block(block, maps)
        return self._last(encoder, maps)

    def _first(self, conv: Any, x: Tensor) -> Maps:
        maps = Maps.of(x)
        maps.is_stock = False  # It is a slice, which the stock code only copies.
        if self.network.inlines(self.call, conv, maps, "CausalConv3d") and _is_causal(conv):
            return self.cache.convolve(self.call, conv, None, maps)
        return Maps.of(self.cache.call_convolution(conv, x))

    def _last(self, module: Any, x: Maps) -> Tensor:
        norm, activation, conv = module.norm_out, module.nonlinearity, module.conv_out
        roles = (norm, "RMS_norm"), (activation, "SiLU"), (conv, "CausalConv3d")
        if all(
            self.network.inlines(self.call, each, x, name) for each, name in roles
        ) and _is_causal(conv):
            return self.cache.convolve(self.call, conv, Norm.of(norm), x).as_stock()
        return self.cache.call_convolution(conv, activation(norm(x.as_stock())))

    def _block(self, block: Any, x: Maps, **more: Any) -> Maps:
        network, call = self.network, self.call
        if network.inlines(call, block, x, "ResidualBlock"):
            return self._residual(block, x)
        if network.inlines(call, block, x, "Resample"):
            return resample(call, block, x, self.cache)
        if network.enters(call, block, x, "MidBlock"):
            return self._middle(block, x)
        if network.enters(call, block, x, "ResidualUpBlock"):
            return self._beside_shortcut(block, block.upsampler, x, **more)
        if network.enters(call, block, x, "ResidualDownBlock"):
            return self._beside_shortcut(block, block.downsampler, x)
        if network.enters(call, block, x, "UpBlock"):
            for each in (*block.resnets, *list(block.upsamplers or ())[:1]):
                x = self._block(each, x)
            return x
        return self.cache.call(block, x, by_name=self.by_name, **more)

    def _residual(self, block: Any, x: Maps) -> Maps:
        call, shortcut = self.call, block.conv_shortcut
        branch = self.cache.convolve(call, block.conv1, Norm.of(block.norm1), x, keeps=True)
        residual = None if hasattr(shortcut, "weight") else x
        branch = self.cache.convolve(
            call, block.conv2, Norm.of(block.norm2), branch, residual=residual
        )
        if residual is None:
            x = padded_convolve(call, shortcut, unchanged(call, x), shortcut._padding)
        return joined(branch, x)

    def _middle(self, block: Any, x: Maps) -> Maps:
        x = self._block(block.resnets[0], x)
        for attention, resnet in zip(block.attentions, block.resnets[1:], strict=False):
            x = self._block(resnet, x if attention is None else called(attention, x))
        return x

    def _beside_shortcut(self, block: Any, sampler: Any, x: Maps, **more: Any) -> Maps:
        shortcut = block.avg_shortcut
        is_ours = shortcut is not None and self.network.inlines(self.call, shortcut, x, "DupUp3D")
        kept: Any
        if is_ours:
            kept = written(self.call, None, copy(x))
        else:
            kept = None if shortcut is None else copy(x).as_stock().clone()
        for each in (*block.resnets, *[sampler] * (sampler is not None)):
            x = self._block(each, x)
        if is_ours:
            return joined(x, spread(shortcut, kept, **more))
        return x if kept is None else joined(x, Maps.of(shortcut(kept, **more)))


def _is_causal(conv: Any) -> bool:
    return bool(conv._padding in ((1, 1, 1, 1, 2, 0), (1, 1, 1, 1)) and not any(conv.padding))


def why_not_residual(block: Any) -> str | None:
    roles = {
        "norm1": "RMS_norm",
        "norm2": "RMS_norm",
        "conv1": "CausalConv3d",
        "conv2": "CausalConv3d",
    }
    is_usual = has_classes(block, nonlinearity="SiLU", dropout="Dropout", **roles)
    shortcut = block.conv_shortcut
    is_pointwise = type(shortcut).__name__ == "Identity" or not any(
        getattr(shortcut, "_padding", [1])
    )
    is_usual = is_usual and is_pointwise and _is_causal(block.conv1) and _is_causal(block.conv2)
    return None if is_usual else "it has other modules than Wan's"
