"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "QwenImageTransformer2DModel"


def case(name: str, text: int = 7, *, images: int = 1, padded: bool = False, **marks: Any) -> Case:
    """With two images it edits, and each row takes one of two modulations."""
    batch, heads, text_dim, side = (1, 24, 3584, 64) if marks.get("full") else (2, 1, 16, 4)
    config = {
        "num_layers": 2,
        "num_attention_heads": heads,
        "joint_attention_dim": text_dim,
        "zero_cond_t": images > 1,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, images * side * side, 64),
            "encoder_hidden_states": normal(batch, text, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        seen = torch.arange(text) < text - 3 * torch.arange(batch)[:, None]
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "encoder_hidden_states_mask": seen if padded else None,
            "img_shapes": [[(1, side, side)] * images] * batch,
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_qwenimage",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("a padded prompt", padded=True),
        case("editing", images=2),
        case("Qwen-Image", 100, full=True),
        case("Qwen-Image-Edit", 250, images=2, full=True),
    ],
)
