"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "FluxTransformer2DModel"


def case(name: str, *, controlled: bool = False, **marks: Any) -> Case:
    batch, heads, text_dim, text, side = (
        (1, 24, 4096, 512, 64) if marks.get("full") else (2, 1, 16, 7, 4)
    )
    config = {
        "num_layers": 2,
        "num_single_layers": 2,
        "num_attention_heads": heads,
        "joint_attention_dim": text_dim,
        "guidance_embeds": True,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, side * side, 64),
            "encoder_hidden_states": normal(batch, text, text_dim),
            "pooled_projections": normal(batch, 768),
        }

    def fixed(normal: Normal) -> Arguments:
        residuals = [normal(batch, side * side, 128 * heads)] if controlled else None
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "guidance": torch.full((batch,), 3.5),
            "img_ids": torch.cartesian_prod(*map(torch.arange, (1, side, side))),
            "txt_ids": torch.zeros(text, 3, dtype=torch.int64),
            "controlnet_block_samples": residuals,
            "controlnet_single_block_samples": residuals,
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_flux",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("fused qkv", prepare=lambda model: model.fuse_qkv_projections()),
        case("ControlNet residuals", controlled=True),
        case("dev", full=True),
    ],
)
