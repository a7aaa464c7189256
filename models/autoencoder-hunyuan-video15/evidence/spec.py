"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Case
from samebits.spec_parts.autoencoders import channels_last, coder_case, coder_spec

HUNYUAN = "diffusers.models.autoencoders.autoencoder_kl_hunyuanvideo15:AutoencoderKLHunyuanVideo15"
FP16, FP32 = torch.float16, torch.float32
TINY = {
    "latent_channels": 4,
    "block_out_channels": (16, 32, 32),
    "layers_per_block": 1,
    "spatial_compression_ratio": 4,
    "temporal_compression_ratio": 2,
}


def case(name: str, method: str, shape: tuple[int, ...], *dtype: Any, **marks: Any) -> Case:
    model = HUNYUAN, {} if marks.get("full") else TINY
    return coder_case(name, model, method, shape, *dtype, **marks)


def in_tiles(model: Any) -> None:
    model.enable_tiling(16, 16, 4, 4)
    model.enable_slicing()


SPEC = coder_spec(
    [HUNYUAN],
    [
        case("fp32", "decode", (1, 4, 2, 4, 6), FP32, probe=True),
        case("bf16", "decode", (1, 4, 3, 5, 7)),
        case("fp16, one frame", "decode", (1, 4, 1, 4, 6), FP16),
        case("fp32, encoding", "encode", (1, 3, 5, 16, 24), FP32),
        case("tiles and slices", "decode", (2, 4, 2, 3, 5), FP32, prepare=in_tiles),
        case("weights channels-last", "decode", (1, 4, 2, 5, 4), FP32, prepare=channels_last),
        case("9 frames of 480 x 848", "decode", (1, 32, 3, 30, 53), full=True),
        case("5 frames of 272 x 336, fp16", "decode", (1, 32, 2, 17, 21), FP16, full=True),
        case("5 frames, encoding", "encode", (1, 3, 5, 480, 848), full=True),
    ],
)
