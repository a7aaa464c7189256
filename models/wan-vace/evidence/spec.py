"""What the layer is equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "WanVACETransformer3DModel"


def case(name: str, heads: int = 1, ffn: int = 32, *, uncontrolled: int = 0, **marks: Any) -> Case:
    """Only the first control block projects its input. The last `uncontrolled` frames get zeros."""
    batch, text, text_dim, (frames, *sides) = (
        (1, 512, 4096, (21, 60, 104)) if marks.get("full") else (2, 9, 16, (2, 4, 6))
    )
    config = {
        "num_layers": 2,
        "vace_layers": [0, 1],
        "num_attention_heads": heads,
        "ffn_dim": ffn,
        "text_dim": text_dim,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, 16, frames + uncontrolled, *sides),
            "control_hidden_states": normal(batch, 96, frames, *sides),
            "encoder_hidden_states": normal(batch, text, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        return {
            "timestep": 700.0 - 100 * torch.arange(batch),
            "control_hidden_states_scale": 1 + 0.1 * normal(2),
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_wan_vace",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16, a shorter control", uncontrolled=1, dtype=torch.float16),
        case("14B", 40, 13824, full=True),
        case("1.3B", 12, 8960, full=True),
    ],
)
