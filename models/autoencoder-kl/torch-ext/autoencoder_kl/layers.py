"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from functools import partial
from typing import Any

from torch import Tensor

from ._steps import Call, layer
from ._steps.decoders import (
    DROPOUT,
    SILU,
    Inlined,
    Maps,
    Network,
    called,
    convolution,
    convolve,
)
from ._steps.decoders.pictures import OP, normalized, resnet_block, unchanged, upsampled

HOME = "diffusers.models.autoencoders.vae"
_BLOCKS = "diffusers.models.unets.unet_2d_blocks"
_convolve = partial(convolve, channels_first=True)  # GroupNorm sums along the planes.
_OTHER = "it has settings that no autoencoder of this kind has"


def _why_not_resnet(block: Any) -> str | None:
    extras = block.upsample, block.downsample, block.time_emb_proj
    is_plain = block.time_embedding_norm in ("default", "group") and block.output_scale_factor == 1
    roles = type(block.norm1), type(block.norm2), type(block.nonlinearity), type(block.dropout)
    is_usual = [each.__name__ for each in roles] == ["GroupNorm", "GroupNorm", "SiLU", "Dropout"]
    return None if is_plain and is_usual and extras == (None, None, None) else _OTHER


def _why_not_upsampler(block: Any) -> str | None:
    is_plain = block.use_conv and block.interpolate and not block.use_conv_transpose
    return None if is_plain and block.norm is None and block.name == "conv" else _OTHER


def _why_not_downsampler(block: Any) -> str | None:
    return None if block.use_conv and block.padding == 0 and block.norm is None else _OTHER


_COMMON = (
    SILU,
    DROPOUT,
    convolution("Conv2d"),
    Inlined(
        "torch.nn.modules.normalization:GroupNorm", kernels=("group_norm", "native_group_norm")
    ),
    Inlined("diffusers.models.resnet:ResnetBlock2D", _why_not_resnet),
    Inlined(f"{_BLOCKS}:UNetMidBlock2D"),
)
DECODER = Network(
    OP,
    *_COMMON,
    Inlined(f"{_BLOCKS}:UpDecoderBlock2D"),
    Inlined("diffusers.models.upsampling:Upsample2D", _why_not_upsampler, ("upsample_nearest2d",)),
)
ENCODER = Network(
    OP,
    *_COMMON,
    Inlined(f"{_BLOCKS}:DownEncoderBlock2D"),
    Inlined("diffusers.models.downsampling:Downsample2D", _why_not_downsampler),
)


def _runs(network: Network, call: Call, module: Any, x: Tensor) -> bool:
    if not network.runs(call, module, x) or x.dim() != 4:
        return False
    return not call.ops[OP].why_not_fused(x.device, x.dtype)


def _resnet(network: Network, call: Call, block: Any, x: Maps, *args: None, **kwargs: None) -> Maps:
    if not network.inlines(call, block, x, "ResnetBlock2D"):
        return called(block, x, *args, **kwargs)
    return resnet_block(call, block, x)


def _middle(network: Network, call: Call, block: Any, x: Maps, *args: None) -> Maps:
    if not network.enters(call, block, x, "UNetMidBlock2D"):
        return called(block, x, *args)
    x = _resnet(network, call, block.resnets[0], x, None)
    for attention, resnet in zip(block.attentions, block.resnets[1:], strict=False):
        x = x if attention is None else called(attention, x, temb=None)
        x = _resnet(network, call, resnet, x, None)
    return x


def _first(network: Network, call: Call, conv: Any, sample: Tensor) -> Maps:
    x = Maps.of(sample)
    if network.inlines(call, conv, x, "Conv2d"):
        return _convolve(call, conv, unchanged(call, x))
    return called(conv, x)


def _last(network: Network, call: Call, module: Any, x: Maps) -> Tensor:
    norm, activation, conv = module.conv_norm_out, module.conv_act, module.conv_out
    roles = (norm, "GroupNorm"), (activation, "SiLU"), (conv, "Conv2d")
    if all(network.inlines(call, each, x, name) for each, name in roles):
        return _convolve(call, conv, normalized(call, norm, x)).as_stock()
    out: Tensor = conv(activation(norm(x.as_stock())))
    return out


@layer(HOME, DECODER.parts)
def Decoder(self: Any, call: Call, sample: Tensor, latent_embeds: Tensor | None = None) -> Any:
    if latent_embeds is not None or not _runs(DECODER, call, self, sample):
        return NotImplemented
    x = _middle(DECODER, call, self.mid_block, _first(DECODER, call, self.conv_in, sample), None)
    for block in self.up_blocks:
        if not DECODER.enters(call, block, x, "UpDecoderBlock2D"):
            x = called(block, x, None)
            continue
        for resnet in block.resnets:
            x = _resnet(DECODER, call, resnet, x, temb=None)
        for upsampler in block.upsamplers or ():
            if DECODER.inlines(call, upsampler, x, "Upsample2D"):
                x = _convolve(call, upsampler.conv, upsampled(call, x))
            else:
                x = called(upsampler, x)
    return _last(DECODER, call, self, x)


@layer(HOME, ENCODER.parts)
def Encoder(self: Any, call: Call, sample: Tensor) -> Any:
    if not _runs(ENCODER, call, self, sample):
        return NotImplemented
    x = _first(ENCODER, call, self.conv_in, sample)
    for block in self.down_blocks:
        if not ENCODER.enters(call, block, x, "DownEncoderBlock2D"):
            x = called(block, x)
            continue
        for resnet in block.resnets:
            x = _resnet(ENCODER, call, resnet, x, temb=None)
        for downsampler in block.downsamplers or ():
            if ENCODER.inlines(call, downsampler, x, "Downsample2D"):
                x = convolve(call, downsampler.conv, unchanged(call, x, (0, 1, 0, 1)))
            else:
                x = called(downsampler, x)
    return _last(ENCODER, call, self, _middle(ENCODER, call, self.mid_block, x))
