"""The encoder's blocks, whose GroupNorm takes each frame by itself."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import (
    Inlined,
    Input,
    Maps,
    Network,
    after,
    called,
    convolution,
    convolve,
    has_classes,
    weights_of,
)
from ._steps.decoders.convolution import padded_shape
from ._steps.decoders.videos import OP as CHANNEL_NORM
from ._steps.decoders.videos import unchanged
from ._steps.interface import Fusion

HOME = "diffusers.models.autoencoders.autoencoder_kl_minimax_h3"
OP = "group-norm"
_PREFIX = f"{HOME}:MiniMaxH3Video"
_MARGIN, _ZEROS = (1, 1, 1, 1, 0, 0), (0, 0, 0, 0, 2, 0)


def _is_padded(conv: Any, *padding: int) -> bool:
    if not type(conv).__name__.endswith("CausalConv3d"):
        return False
    own = conv.spatial_padding, conv.temporal_padding
    return own == padding and conv.spatial_padding_mode == "reflect"


def _why_not_resnet(block: Any) -> str | None:
    is_usual = has_classes(block, norm1="VideoGroupNorm", norm2="VideoGroupNorm")
    is_usual = is_usual and _is_padded(block.conv1, 1, 2) and _is_padded(block.conv2, 1, 2)
    is_pointwise = block.conv_shortcut is None or _is_padded(block.conv_shortcut, 0, 0)
    return None if is_usual and is_pointwise else "it has other modules or padding than H3's"


ENCODER = Network(
    OP,
    convolution(f"{_PREFIX}CausalConv3d"),
    Inlined(f"{_PREFIX}GroupNorm", kernels=("group_norm", "native_group_norm", "silu")),
    Inlined(f"{_PREFIX}ResnetBlock3d", _why_not_resnet, fusions=(Fusion(CHANNEL_NORM, ()),)),
    Inlined(f"{_PREFIX}DownBlock3d"),
)


def encode(call: Call, encoder: Any, sample: Tensor) -> Tensor:
    x = Maps.of(encoder.conv_in(sample))
    for block in encoder.down_blocks:
        if not ENCODER.enters(call, block, x, "DownBlock3d"):
            x = called(block, x)
            continue
        for resnet in block.resnets:
            x = _resnet(call, resnet, x)
        for downsampler in block.downsamplers or ():
            x = called(downsampler, x)
    out: Tensor = encoder.conv_out(functional.silu(encoder.norm_out(x.as_stock())))
    return out


def _resnet(call: Call, block: Any, x: Maps) -> Maps:
    if not ENCODER.inlines(call, block, x, "ResnetBlock3d"):
        return called(block, x)
    branch = convolve(call, block.conv1, _normalized(call, block.norm1, x, keeps=True), (0, 0, 0))
    branch = convolve(call, block.conv2, _normalized(call, block.norm2, branch), (0, 0, 0))
    if block.conv_shortcut is not None:
        x = convolve(call, block.conv_shortcut, unchanged(call, x), (0, 0, 0))
    return branch.plus(x, after(torch.add, x.layout, branch.layout))


def _normalized(call: Call, norm: Any, x: Maps, *, keeps: bool = False) -> Input:
    """Applies a norm and a SiLU, and mirrors the edges. Unless it `keeps` x, that is released."""
    op, like, shape = call.ops[OP], x.values.new_empty(0), tuple(x.values.shape)

    def as_video(frames: Tensor) -> Tensor:
        return frames.view(shape[0], shape[2], *frames.shape[1:]).transpose(1, 2)

    def write(channels_last: bool) -> Tensor:
        terms = (
            t.transpose(1, 2).flatten(0, 1) if t is not None and t.dim() > 1 else t for t in x.terms
        )
        frames = op.add_bias(*terms)
        x.become(as_video(frames)) if keeps else x.release()
        options = {"activation": "silu", "channels_last": True} if like.is_cuda else {}
        frames = op.group_norm(
            frames, norm.num_groups, *weights_of(call, norm, like), norm.eps, **options
        )
        # On the CPU, the SiLU's last bits depend on the place of each element.
        video = as_video(frames) if like.is_cuda else functional.silu(as_video(frames).contiguous())
        out: Tensor = call.ops[CHANNEL_NORM].channel_norm(video, None, padding=(0, 0, 1, True))
        return out

    layout = after(_stock_padded, x.layout)
    return Input(like, padded_shape(shape, _MARGIN), layout, write, _ZEROS)


def _stock_padded(x: Tensor) -> Tensor:
    return functional.pad(functional.pad(x.new_empty(x.shape), _MARGIN, "reflect"), _ZEROS)
