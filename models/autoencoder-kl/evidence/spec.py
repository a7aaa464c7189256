"""What the layers are equal to: diffusers' own models, with random weights."""

from typing import Any

import torch

from samebits.spec import Case
from samebits.spec_parts.autoencoders import channels_last, coder_case, coder_spec

KL = "diffusers.models.autoencoders.autoencoder_kl:AutoencoderKL"
FLUX2 = "diffusers.models.autoencoders.autoencoder_kl_flux2:AutoencoderKLFlux2"
FP16, FP32 = torch.float16, torch.float32


def case(
    name: str, method: str, shape: tuple[int, ...], *dtype: Any, kind: str = KL, **marks: Any
) -> Case:
    is_full = marks.get("full", False)
    widths = (128, 256, 512, 512) if is_full else (16, 32)
    config = {
        "block_out_channels": widths,
        "down_block_types": ("DownEncoderBlock2D",) * len(widths),
        "up_block_types": ("UpDecoderBlock2D",) * len(widths),
        "layers_per_block": 2 if is_full else 1,
        "norm_num_groups": 32 if is_full else 4,
        "latent_channels": 16 if is_full else 4,
        "sample_size": 1024 if is_full else 16,
    }
    return coder_case(name, (kind, config), method, shape, *dtype, **marks)


def in_tiles(model: Any) -> None:
    model.enable_tiling()
    model.enable_slicing()


SPEC = coder_spec(
    [KL, FLUX2],
    [
        case("fp32", "decode", (1, 4, 8, 6), FP32, probe=True),
        case("bf16, a batch", "decode", (2, 4, 16, 18), kind=FLUX2),
        case("fp16, encoding", "encode", (1, 3, 12, 10), FP16),
        case("fp32, encoding a batch", "encode", (2, 3, 34, 32), FP32),
        case("tiles and slices", "decode", (2, 4, 7, 10), FP32, prepare=in_tiles),
        case("weights channels-last", "decode", (1, 4, 7, 5), FP32, prepare=channels_last),
        case("1024 pixels", "decode", (1, 16, 128, 128), full=True),
        case("1024 pixels, encoding", "encode", (1, 3, 1024, 1024), full=True),
        case("two of 600 x 328, fp16", "decode", (2, 16, 75, 41), FP16, kind=FLUX2, full=True),
        case("512 pixels, fp32", "decode", (1, 16, 64, 64), FP32, full=True),
    ],
    [
        f"diffusers.models.{name}"
        for name in (
            "autoencoders.vae",
            "unets.unet_2d_blocks",
            "resnet",
            "upsampling",
            "downsampling",
        )
    ],
)
