"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "WanTransformer3DModel"


def case(
    name: str,
    heads: int = 1,
    ffn: int = 32,
    latent: tuple[int, int, int] = (3, 4, 6),
    *,
    channels: int = 16,
    image: bool = False,
    per_row: bool = False,
    **marks: Any,
) -> Case:
    full = marks.get("full")
    batch, text_dim, image_dim = (1, 4096, 1280) if full else (2, 16, 16)
    config = {
        "num_layers": 2,
        "num_attention_heads": heads,
        "ffn_dim": ffn,
        "text_dim": text_dim,
        "in_channels": 36 if image else channels,
        "out_channels": channels,
    } | ({"image_dim": image_dim, "added_kv_proj_dim": 128 * heads} if image else {})

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, config["in_channels"], *latent),
            "encoder_hidden_states": normal(batch, 512 if full or image else 9, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        timestep, frame = 700.0 - 100 * torch.arange(batch), latent[1] * latent[2] // 4
        if per_row:  # The first frame is the given image, at timestep 0.
            timestep = timestep[:, None] * (torch.arange(latent[0] * frame) >= frame)
        given = normal(batch, 257 if full else 5, image_dim) if image else None
        return {"timestep": timestep, "encoder_hidden_states_image": given}

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_wan",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("a timestep per row", 2, per_row=True),
        case("an image", image=True),
        case("fused qkv", image=True, prepare=lambda model: model.fuse_qkv_projections()),
        case("cast as a whole", prepare=lambda model: torch.nn.Module.to(model, torch.bfloat16)),
        case("14B", 40, 13824, (21, 60, 104), full=True),
        case("1.3B", 12, 8960, (21, 60, 104), full=True),
        case("14B, image to video", 40, 13824, (21, 60, 104), image=True, full=True),
        case("5B", 24, 14336, (31, 44, 80), channels=48, per_row=True, full=True),
    ],
)
