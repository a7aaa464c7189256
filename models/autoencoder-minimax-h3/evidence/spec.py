"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Case
from samebits.spec_parts.autoencoders import coder_case, coder_spec

H3 = "diffusers.models.autoencoders.autoencoder_kl_minimax_h3:AutoencoderKLMiniMaxH3"
FP16, FP32 = torch.float16, torch.float32
TINY = {
    "block_out_channels": (8, 16, 16, 16, 16, 16),
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "decoder_num_layers": 2,
    "decoder_num_attention_heads": 2,
}


def case(name: str, method: str, shape: tuple[int, ...], *dtype: Any, **marks: Any) -> Case:
    config = TINY
    if marks.get("full"):
        config = {} if method == "decode" else {"decoder_num_layers": 1}
    return coder_case(name, (H3, config), method, shape, *dtype, **marks)


def in_tiles(model: Any) -> None:
    model.enable_tiling(32, 32, 16, 16)


SPEC = coder_spec(
    [H3],
    [
        case("fp16", "decode", (1, 24, 7, 2, 2), FP16, probe=True),
        case("fp32, a batch", "decode", (2, 24, 7, 2, 3), FP32),
        case("bf16, tiles", "decode", (1, 24, 7, 2, 3), prepare=in_tiles),
        case("encoding", "encode", (1, 3, 17, 32, 48), FP32),
        case("encoding two pictures", "encode", (2, 3, 1, 48, 32), FP16),
        # A record names the kernels of the probe and of the first real case.
        case("17 frames, encoding", "encode", (1, 3, 17, 256, 448), FP16, full=True),
        case("22 frames of 448 x 448", "decode", (1, 24, 7, 28, 28), FP16, full=True),
        case("two of 208 x 240", "decode", (2, 24, 7, 13, 15), FP16, full=True),
    ],
)
