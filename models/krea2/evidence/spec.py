"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "Krea2Transformer2DModel"
TINY = {
    "num_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "intermediate_size": 32,
    "text_hidden_dim": 128,
    "num_text_layers": 2,
    "text_num_attention_heads": 1,
    "text_num_key_value_heads": 1,
    "text_intermediate_size": 32,
    "num_layerwise_text_blocks": 1,
    "num_refiner_text_blocks": 1,
}


def case(name: str, *, padded: bool = True, **marks: Any) -> Case:
    """The class's defaults are the real widths."""
    config = {"num_layers": 2} if marks.get("full") else TINY
    batch, text, side = (1, (512, 12, 2560), 64) if marks.get("full") else (2, (7, 2, 128), 4)

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, side * side, 64),
            "encoder_hidden_states": normal(batch, *text),
        }

    def fixed(normal: Normal) -> Arguments:
        of_image = torch.cartesian_prod(*map(torch.arange, (1, side, side)))
        seen = torch.arange(text[0]) < text[0] // 2 + torch.arange(batch)[:, None]
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "position_ids": torch.cat([of_image.new_zeros(text[0], 3), of_image]),
            "encoder_attention_mask": seen if padded else None,
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_krea2",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16, no mask", padded=False, dtype=torch.float16),
        case("Krea 2", full=True),
    ],
)
