"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "ChromaTransformer2DModel"


def case(name: str, *, masked: bool = True, controlled: bool = False, **marks: Any) -> Case:
    batch, heads, text_dim, approximator, blocks, text, side = (
        (1, 24, 4096, 5120, 2, 512, 64) if marks.get("full") else (2, 1, 16, 16, 1, 7, 4)
    )
    config = {
        "num_layers": blocks,
        "num_single_layers": blocks,
        "num_attention_heads": heads,
        "joint_attention_dim": text_dim,
        "approximator_hidden_dim": approximator,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, side * side, 64),
            "encoder_hidden_states": normal(batch, text, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        mask = torch.ones_like(normal(batch, text + side * side))
        mask[0, text // 4 : text] = 0
        residuals = [normal(batch, side * side, 128 * heads)] if controlled else None
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "img_ids": torch.cartesian_prod(*map(torch.arange, (1, side, side))),
            "txt_ids": torch.zeros(text, 3, dtype=torch.int64),
            "attention_mask": mask if masked else None,
            "controlnet_block_samples": residuals,
            "controlnet_single_block_samples": residuals,
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_chroma",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("ControlNet residuals, no mask", masked=False, controlled=True),
        case("Chroma", full=True),
    ],
)
