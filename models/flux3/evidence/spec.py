"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "Flux3Transformer2DModel"


def case(name: str, *, edits: bool = False, **marks: Any) -> Case:
    """In editing, the rows of a given image have blocks and modulations of their own."""
    batch, heads, text_dim, blocks, text, side = (
        (1, 24, 20480, 2, 512, 64) if marks.get("full") else (2, 1, 16, 1, 7, 4)
    )
    config = {
        "num_layers": blocks,
        "num_single_layers": blocks,
        "num_attention_heads": heads,
        "joint_attention_dim": text_dim,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, side * side, 128),
            "encoder_hidden_states": normal(batch, text, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        ids = torch.cartesian_prod(*map(torch.arange, (2, side, side, 1))).chunk(2)
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "img_ids": ids[0],
            "txt_ids": torch.cartesian_prod(*map(torch.arange, (1, 1, 1, text))),
            "image_cond_hidden_states": normal(batch, side * side, 128) if edits else None,
            "image_cond_ids": ids[1] if edits else None,
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_flux3",
    MODEL,
    [
        case("bf16", edits=True, probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("fused qkv", prepare=lambda model: model.fuse_qkv_projections()),
        case("Flux 3", full=True),
        case("editing", edits=True, full=True),
    ],
    queries="to_q",  # Those of norm_q are float32, and one ULP of that is rounded away.
)
