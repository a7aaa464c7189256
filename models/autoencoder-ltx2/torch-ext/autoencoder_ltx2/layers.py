"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

import torch
from torch import Tensor

from ._steps import Call, layer
from ._steps.decoders import DROPOUT, SILU, Inlined, Network, convolution, has_classes
from ._steps.decoders.videos import OP
from .blocks import Walk

HOME = "diffusers.models.autoencoders.autoencoder_kl_ltx2"
_CONDITIONED = "it is conditioned on a timestep"


def _why_not_causal(module: Any) -> str | None:
    is_usual = has_classes(module, conv="Conv3d") and module.kernel_size == (3, 3, 3)
    return None if is_usual and module.conv.padding == (0, 1, 1) else "it has other taps"


def _why_not_resnet(block: Any) -> str | None:
    extras = block.scale_shift_table, block.per_channel_scale1, block.per_channel_scale2
    if any(each is not None for each in (*extras, block.norm3, block.conv_shortcut)):
        return "it has a timestep, noise or a shortcut"
    roles = {
        "norm1": "RMSNorm",
        "norm2": "RMSNorm",
        "conv1": "CausalConv3d",
        "conv2": "CausalConv3d",
    }
    is_usual = has_classes(block, nonlinearity="SiLU", dropout="Dropout", **roles)
    return None if is_usual else "it has other modules than LTX-2's"


def _why_not_upsampler(block: Any) -> str | None:
    is_usual = has_classes(block, conv="CausalConv3d") and max(block.stride) > 1
    return None if is_usual else "it has other modules than LTX-2's"


def _why_not_block(block: Any) -> str | None:
    return None if block.time_embedder is None else _CONDITIONED


_COMMON = (
    SILU,
    DROPOUT,
    convolution("Conv3d", "reflect"),
    Inlined(
        f"{HOME}:PerChannelRMSNorm",
        lambda norm: None if norm.channel_dim == 1 else "it takes another axis",
        ("pow.Tensor_Scalar", "mean.dim", "sqrt", "div.Tensor"),
    ),
    Inlined(f"{HOME}:LTX2VideoCausalConv3d", _why_not_causal),
    Inlined(f"{HOME}:LTX2VideoResnetBlock3d", _why_not_resnet),
    Inlined(f"{HOME}:LTX2VideoMidBlock3d", _why_not_block),
)
DECODER = Network(
    OP,
    *_COMMON,
    Inlined(f"{HOME}:LTX2VideoUpBlock3d", _why_not_block),
    Inlined(f"{HOME}:LTX2VideoUpsampler3d", _why_not_upsampler),
)
ENCODER = Network(OP, *_COMMON, Inlined(f"{HOME}:LTX2VideoDownBlock3D"))


@layer(HOME, DECODER.parts)
def LTX2VideoDecoder3d(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    temb: Tensor | None = None,
    causal: bool | None = None,
) -> Any:
    is_plain = (
        temb is None and self.time_embedder is None and self.timestep_scale_multiplier is None
    )
    if not (is_plain and DECODER.runs(call, self, hidden_states) and hidden_states.dim() == 5):
        return NotImplemented
    walk = Walk(DECODER, call, causal or self.is_causal, (None,))
    x = walk.first(self.conv_in, hidden_states)
    for block in (self.mid_block, *self.up_blocks):
        x = walk.block(block, x)
    out, side = walk.last(self, x), self.patch_size
    out = out.reshape(len(out), -1, self.patch_size_t, side, side, *out.shape[2:])
    return out.permute(0, 1, 5, 2, 6, 4, 7, 3).flatten(6, 7).flatten(4, 5).flatten(2, 3)


@layer(HOME, ENCODER.parts)
def LTX2VideoEncoder3d(
    self: Any, call: Call, hidden_states: Tensor, causal: bool | None = None
) -> Any:
    if not (ENCODER.runs(call, self, hidden_states) and hidden_states.dim() == 5):
        return NotImplemented
    samples, channels, frames, height, width = hidden_states.shape
    side, depth = self.patch_size, self.patch_size_t
    sizes = frames // depth, depth, height // side, side, width // side, side
    patches = hidden_states.reshape(samples, channels, *sizes).permute(0, 1, 3, 7, 5, 2, 4, 6)
    walk = Walk(ENCODER, call, causal or self.is_causal, ())
    x = walk.first(self.conv_in, patches.flatten(1, 4))
    for block in (*self.down_blocks, self.mid_block):
        x = walk.block(block, x)
    out = walk.last(self, x)
    return torch.cat([out, out[:, -1:].repeat(1, out.shape[1] - 2, 1, 1, 1)], 1)
