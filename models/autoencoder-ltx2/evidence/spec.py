"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Case
from samebits.spec_parts.autoencoders import channels_last, coder_case, coder_spec

LTX2 = "diffusers.models.autoencoders.autoencoder_kl_ltx2:AutoencoderKLLTX2Video"
FP16, FP32 = torch.float16, torch.float32
TINY = {
    "latent_channels": 8,
    "block_out_channels": (16, 16, 32, 32),
    "layers_per_block": (1,) * 5,
    "decoder_block_out_channels": (16, 32, 64),
    "decoder_layers_per_block": (1,) * 4,
}
OTHER = {
    "decoder_causal": True,
    "decoder_spatial_padding_mode": "zeros",
    "upsample_residual": (False, True, True),
    "upsample_type": ("spatiotemporal", "temporal", "spatial"),
}


def case(
    name: str,
    method: str,
    shape: tuple[int, ...],
    *dtype: Any,
    config: dict[str, Any] | None = None,
    **marks: Any,
) -> Case:
    whole = ({} if marks.get("full") else TINY) | (config or {})
    return coder_case(name, (LTX2, whole), method, shape, *dtype, **marks)


def in_tiles(model: Any) -> None:
    model.enable_tiling(192, 192, None, 128, 128)
    model.enable_slicing()


SPEC = coder_spec(
    [LTX2],
    [
        case("fp32", "decode", (1, 8, 2, 2, 3), FP32, probe=True),
        case("bf16, a causal batch", "decode", (2, 8, 2, 3, 4), config=OTHER),
        case("fp16, one frame", "decode", (1, 8, 1, 2, 3), FP16),
        case("fp32, encoding", "encode", (1, 3, 9, 64, 64), FP32),
        case("tiles and slices", "decode", (2, 8, 2, 2, 4), FP32, prepare=in_tiles),
        case("weights channels-last", "decode", (1, 8, 2, 3, 2), FP32, prepare=channels_last),
        case("121 frames of 512 x 768", "decode", (1, 128, 16, 16, 24), full=True),
        case("two of 17 frames, fp32", "decode", (2, 128, 3, 11, 15), FP32, full=True),
        case("33 frames, encoding", "encode", (1, 3, 33, 512, 768), full=True),
    ],
)
