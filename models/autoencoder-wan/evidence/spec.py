"""What the layers are equal to: diffusers' own models, with random weights."""

from typing import Any

import torch

from samebits.spec import Case
from samebits.spec_parts.autoencoders import channels_last, coder_case, coder_spec

WAN = "diffusers.models.autoencoders.autoencoder_kl_wan:AutoencoderKLWan"
QWEN = "diffusers.models.autoencoders.autoencoder_kl_qwenimage:AutoencoderKLQwenImage"
QWEN21 = "diffusers.models.autoencoders.autoencoder_kl_qwenimage21:AutoencoderKLQwenImage21"
FP16, FP32 = torch.float16, torch.float32
TINY = {
    "base_dim": 16,
    "z_dim": 4,
    "dim_mult": [1, 2, 2],
    "num_res_blocks": 1,
    "temperal_downsample": [True, True],
}
NEWER = {"is_residual": True, "in_channels": 12, "out_channels": 12, "patch_size": 2}
NARROW = {"decoder_base_dim": 16}
WIDE = NEWER | {"base_dim": 160, "decoder_base_dim": 256, "z_dim": 48}


def case(
    name: str,
    method: str,
    shape: tuple[int, ...],
    *dtype: Any,
    kind: str = WAN,
    config: dict[str, Any] | None = None,
    **marks: Any,
) -> Case:
    whole = ({} if marks.get("full") else TINY) | (config or {})
    return coder_case(name, (kind, whole), method, shape, *dtype, **marks)


def in_tiles(model: Any) -> None:
    model.spatial_compression_ratio = 4
    model.enable_tiling(16, 16, 12, 12)
    model.enable_slicing()


SPEC = coder_spec(
    [WAN, QWEN, QWEN21],
    [
        case("fp32", "decode", (1, 4, 3, 6, 8), FP32, probe=True),
        case("bf16, Qwen-Image", "decode", (2, 4, 1, 16, 18), kind=QWEN),
        case("fp32, encoding a batch", "encode", (2, 3, 9, 16, 24), FP32),
        case("fp16, Qwen-Image, encoding", "encode", (1, 3, 1, 24, 32), FP16, kind=QWEN),
        case("Wan 2.2", "decode", (1, 4, 3, 5, 7), FP32, config=NEWER),
        case("Wan 2.2, encoding", "encode", (1, 3, 5, 32, 32), FP32, config=NEWER),
        case("Qwen-Image 2.1", "decode", (2, 4, 1, 5, 7), FP32, kind=QWEN21, config=NARROW),
        case("Qwen-Image 2.1, encoding", "encode", (1, 4, 1, 24, 32), kind=QWEN21),
        case("tiles and slices", "decode", (2, 4, 2, 4, 5), FP32, prepare=in_tiles),
        case("weights channels-last", "decode", (1, 4, 2, 7, 5), FP32, prepare=channels_last),
        case("9 frames of 480 x 832", "decode", (1, 16, 3, 60, 104), full=True),
        case("17 frames of 544 x 544", "decode", (1, 16, 5, 68, 68), full=True),
        case("9 frames of 480 x 832, fp32", "decode", (1, 16, 3, 60, 104), FP32, full=True),
        case("13 frames of 360 x 648, fp32", "decode", (1, 16, 4, 45, 81), FP32, full=True),
        case("9 frames, encoding", "encode", (1, 3, 9, 480, 832), FP32, full=True),
        case("Qwen-Image", "decode", (1, 16, 1, 128, 128), kind=QWEN, full=True),
        case("two of Qwen-Image, encoding", "encode", (2, 3, 1, 600, 328), kind=QWEN, full=True),
        case("Qwen-Image, 1328 x 752", "decode", (1, 16, 1, 94, 166), kind=QWEN, full=True),
        case("Qwen-Image 2.1, 1024 pixels", "decode", (1, 64, 1, 64, 64), kind=QWEN21, full=True),
        case("Wan 2.2, 9 frames", "decode", (1, 48, 3, 22, 40), config=WIDE, full=True),
    ],
)
