"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "Flux2Transformer2DModel"


def case(
    name: str, heads: int = 1, text_dim: int = 16, *, guided: bool = True, **marks: Any
) -> Case:
    batch, text, side = (1, 512, 64) if marks.get("full") else (2, 7, 4)
    config = {
        "num_layers": 2,
        "num_single_layers": 2,
        "num_attention_heads": heads,
        "joint_attention_dim": text_dim,
        "guidance_embeds": guided,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, side * side, 128),
            "encoder_hidden_states": normal(batch, text, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "guidance": torch.full((batch,), 4.0) if guided else None,
            "img_ids": torch.cartesian_prod(*map(torch.arange, (1, side, side, 1))),
            "txt_ids": torch.cartesian_prod(*map(torch.arange, (1, 1, 1, text))),
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_flux2",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("fused qkv", prepare=lambda model: model.fuse_qkv_projections()),
        case("klein 4B", 24, 7680, guided=False, full=True),
        case("dev", 48, 15360, full=True),
    ],
)
