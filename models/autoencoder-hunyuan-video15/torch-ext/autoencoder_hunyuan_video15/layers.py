"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor

from ._steps import Call, layer
from ._steps.decoders import SILU, Inlined, Maps, Network, convolution, has_classes
from ._steps.decoders.videos import OP, l2_norm
from .blocks import STOCK_PADDING, Walk

HOME = "diffusers.models.autoencoders.autoencoder_kl_hunyuanvideo15"
_PREFIX = f"{HOME}:HunyuanVideo15"
_OTHER = "it has other modules or settings than HunyuanVideo 1.5's"


def _why_not_causal(module: Any) -> str | None:
    is_usual = module.pad_mode == "replicate" and module.time_causal_padding == STOCK_PADDING
    return None if is_usual and has_classes(module, conv="Conv3d") else _OTHER


def _why_not_resnet(block: Any) -> str | None:
    roles = {
        "norm1": "RMS_norm",
        "norm2": "RMS_norm",
        "conv1": "CausalConv3d",
        "conv2": "CausalConv3d",
    }
    is_pointwise = type(block.conv_shortcut).__name__ in ("Conv3d", "NoneType")
    return None if is_pointwise and has_classes(block, nonlinearity="SiLU", **roles) else _OTHER


def _why_not_upsampler(block: Any) -> str | None:
    if not has_classes(block, conv="CausalConv3d") or _why_not_causal(block.conv):
        return _OTHER
    conv, factor = block.conv.conv, 8 if block.add_temporal_upsample else 4
    is_even = (
        conv.in_channels % factor == 0 and conv.in_channels * block.repeats == conv.out_channels
    )
    return None if is_even and (factor == 4 or block.repeats % 2 == 0) else _OTHER


_COMMON = (
    SILU,
    convolution("Conv3d"),
    l2_norm(f"{_PREFIX}RMS_norm"),
    Inlined(f"{_PREFIX}CausalConv3d", _why_not_causal),
    Inlined(f"{_PREFIX}ResnetBlock", _why_not_resnet),
    Inlined(f"{_PREFIX}AttnBlock"),
    Inlined(f"{_PREFIX}MidBlock"),
)
DECODER = Network(
    OP, *_COMMON, Inlined(f"{_PREFIX}UpBlock3D"), Inlined(f"{_PREFIX}Upsample", _why_not_upsampler)
)
ENCODER = Network(OP, *_COMMON, Inlined(f"{_PREFIX}DownBlock3D"))


@layer(HOME, DECODER.parts)
def HunyuanVideo15Decoder3D(self: Any, call: Call, hidden_states: Tensor) -> Any:
    if not (DECODER.runs(call, self, hidden_states) and hidden_states.dim() == 5):
        return NotImplemented
    walk = Walk(DECODER, call)
    x = Maps.of(self.conv_in(hidden_states) + hidden_states.repeat_interleave(self.repeat, 1))
    x = walk.middle(self.mid_block, x)
    for block in self.up_blocks:
        x = walk.block(block, x)
    return walk.last(self, x)


@layer(HOME, ENCODER.parts)
def HunyuanVideo15Encoder3D(self: Any, call: Call, hidden_states: Tensor) -> Any:
    if not (ENCODER.runs(call, self, hidden_states) and hidden_states.dim() == 5):
        return NotImplemented
    walk = Walk(ENCODER, call)
    x = walk.first(self.conv_in, hidden_states)
    for block in self.down_blocks:
        x = walk.block(block, x)
    x = walk.middle(self.mid_block, x)
    whole = x.as_stock()
    shortcut = whole.view(len(whole), -1, self.group_size, *whole.shape[2:]).mean(dim=2)
    return walk.last(self, x).add_(shortcut)
