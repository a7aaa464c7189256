"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "HunyuanVideo15Transformer3DModel"


def case(name: str, **marks: Any) -> Case:
    full = marks.get("full")
    batch, heads, latent = (1, 16, (31, 30, 53)) if full else (2, 1, (2, 3, 4))
    lengths, dims = ((1000, 256, 729), (3584, 1472, 1152)) if full else ((8, 4, 3), (16, 16, 16))
    config = {
        "num_layers": 2,
        "num_refiner_layers": 2 if full else 1,
        "num_attention_heads": heads,
        "task_type": "t2v",
        "text_embed_dim": dims[0],
        "text_embed_2_dim": dims[1],
        "image_embed_dim": dims[2],
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, 65, *latent),
            "encoder_hidden_states": normal(batch, lengths[0], dims[0]),
        }

    def fixed(normal: Normal) -> Arguments:
        glyphs, valid = normal(batch, lengths[1], dims[1]), torch.arange(batch)[:, None]
        return {
            "timestep": (700.0 - 100 * torch.arange(batch)).to(glyphs),
            "encoder_attention_mask": (torch.arange(lengths[0]) < valid + (120 if full else 5)).to(
                glyphs
            ),
            "encoder_hidden_states_2": glyphs,
            "encoder_attention_mask_2": (torch.arange(lengths[1]) < valid).to(glyphs),
            "image_embeds": glyphs.new_zeros(batch, lengths[2], dims[2]),
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_hunyuan_video15",
    MODEL,
    [
        case("bf16"),
        # In bfloat16 the stock token refiner raises under the CPU's autocast to float16.
        case("fp32", dtype=torch.float32, probe=True),
        case("fp16", dtype=torch.float16),
        case("480p", full=True),
    ],
)
