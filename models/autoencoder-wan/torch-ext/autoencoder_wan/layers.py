"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor

from ._steps import Call, layer
from ._steps.decoders import DROPOUT, IDENTITY, SILU, Inlined, Network, convolution
from ._steps.decoders.videos import OP, l2_norm
from .blocks import Walk, why_not_residual
from .cache import Cache
from .chunks import chunks_left
from .parking import parked
from .resampling import ZEROS

WAN = "diffusers.models.autoencoders.autoencoder_kl_wan"
QWEN = "diffusers.models.autoencoders.autoencoder_kl_qwenimage"
QWEN21 = "diffusers.models.autoencoders.autoencoder_kl_qwenimage21"
Entries = list[Any] | None


def _why_not_resample(block: Any) -> str | None:
    first, *others = list(block.resample.children()) or [block.resample]
    if block.mode in ("upsample2d", "upsample3d"):
        settings = [getattr(first, name, None) for name in ("scale_factor", "mode", "size")]
        is_usual = settings == [(2.0, 2.0), "nearest-exact", None]
    else:
        is_padded = (
            type(first).__name__ == "ZeroPad2d" and first.padding == ZEROS and not first.value
        )
        is_usual = block.mode in ("downsample2d", "downsample3d") and is_padded
    is_usual = is_usual and [type(each).__name__ for each in others] == ["Conv2d"]
    return None if is_usual else "it has other modules than Wan's"


def _network(prefix: str, *more: Inlined) -> Network:
    return Network(
        OP,
        *(SILU, DROPOUT, IDENTITY, Inlined("torch.nn.modules.container:Sequential")),
        *(
            convolution("Conv2d"),
            convolution(f"{prefix}CausalConv3d"),
            l2_norm(f"{prefix}RMS_norm"),
        ),
        Inlined(f"{prefix}ResidualBlock", why_not_residual),
        Inlined(f"{prefix}Resample", _why_not_resample),
        Inlined(f"{prefix}MidBlock"),
        *more,
    )


def _decoder(prefix: str, *more: Inlined) -> Network:
    upsample = Inlined(f"{prefix}Upsample", kernels=("_upsample_nearest_exact2d",))
    return _network(prefix, upsample, Inlined(f"{prefix}UpBlock"), *more)


_ZERO_PAD = Inlined("torch.nn.modules.padding:ZeroPad2d")
WAN_DECODER = _decoder(
    f"{WAN}:Wan", Inlined(f"{WAN}:WanResidualUpBlock"), Inlined(f"{WAN}:DupUp3D")
)
WAN_ENCODER = _network(f"{WAN}:Wan", _ZERO_PAD, Inlined(f"{WAN}:WanResidualDownBlock"))
QWEN_DECODER = _decoder(f"{QWEN}:QwenImage")
QWEN_ENCODER = _network(f"{QWEN}:QwenImage", _ZERO_PAD)
QWEN21_DECODER = _decoder(
    f"{QWEN21}:QwenImage21",
    Inlined(f"{QWEN21}:QwenImage21ResidualUpBlock"),
    Inlined(f"{QWEN21}:QwenImage21DupUp3D"),
)
QWEN21_ENCODER = _network(
    f"{QWEN21}:QwenImage21", _ZERO_PAD, Inlined(f"{QWEN21}:QwenImage21ResidualDownBlock")
)


def _run(
    network: Network,
    call: Call,
    module: Any,
    x: Tensor,
    entries: Entries,
    cursor: Entries,
    **more: Any,
) -> Any:
    if not entries or cursor is None or not network.runs(call, module, x) or x.dim() != 5:
        return NotImplemented
    is_for_pictures = network in (QWEN21_DECODER, QWEN21_ENCODER)
    if is_for_pictures and (x.shape[2] != 1 or any(each is not None for each in entries)):
        return NotImplemented
    left, by_name = chunks_left(module), network not in (QWEN_DECODER, QWEN_ENCODER)
    if not hasattr(module, "up_blocks"):
        return Walk(network, call, Cache(entries, cursor, left == 0), by_name).encode(module, x)
    with parked(entries, x, left) as parking:
        walk = Walk(network, call, Cache(entries, cursor, left == 0, parking), by_name)
        return walk.decode(module, x, **more)


@layer(WAN, WAN_DECODER.parts)
def WanDecoder3d(
    self: Any,
    call: Call,
    x: Tensor,
    feat_cache: Entries = None,
    feat_idx: Entries = None,
    first_chunk: bool = False,
) -> Any:
    return _run(WAN_DECODER, call, self, x, feat_cache, feat_idx, first_chunk=first_chunk)


@layer(WAN, WAN_ENCODER.parts)
def WanEncoder3d(
    self: Any, call: Call, x: Tensor, feat_cache: Entries = None, feat_idx: Entries = None
) -> Any:
    return _run(WAN_ENCODER, call, self, x, feat_cache, feat_idx)


@layer(QWEN, QWEN_DECODER.parts)
def QwenImageDecoder3d(
    self: Any, call: Call, x: Tensor, feat_cache: Entries = None, feat_idx: Entries = None
) -> Any:
    return _run(QWEN_DECODER, call, self, x, feat_cache, feat_idx)


@layer(QWEN, QWEN_ENCODER.parts)
def QwenImageEncoder3d(
    self: Any, call: Call, x: Tensor, feat_cache: Entries = None, feat_idx: Entries = None
) -> Any:
    return _run(QWEN_ENCODER, call, self, x, feat_cache, feat_idx)


@layer(QWEN21, QWEN21_DECODER.parts)
def QwenImage21Decoder3d(
    self: Any,
    call: Call,
    x: Tensor,
    feat_cache: Entries = None,
    feat_idx: Entries = None,
    first_chunk: bool = False,
) -> Any:
    return _run(QWEN21_DECODER, call, self, x, feat_cache, feat_idx, first_chunk=first_chunk)


@layer(QWEN21, QWEN21_ENCODER.parts)
def QwenImage21Encoder3d(
    self: Any, call: Call, x: Tensor, feat_cache: Entries = None, feat_idx: Entries = None
) -> Any:
    return _run(QWEN21_ENCODER, call, self, x, feat_cache, feat_idx)
