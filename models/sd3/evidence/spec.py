"""What the layers are equal to: diffusers' own models, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "SD3Transformer2DModel"


def case(name: str, heads: int = 1, *, dual: bool = True, **marks: Any) -> Case:
    """With `dual`, the first block attends twice. The last one gives the text no output."""
    text, text_dim, pooled, side = (333, 4096, 2048, 128) if marks.get("full") else (7, 16, 16, 8)
    config = {
        "num_layers": 2,
        "num_attention_heads": heads,
        "caption_projection_dim": 64 * heads,
        "joint_attention_dim": text_dim,
        "pooled_projection_dim": pooled,
        "pos_embed_max_size": side,
        "qk_norm": "rms_norm",
        "dual_attention_layers": (0,) if dual else (),
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(2, 16, side, side),
            "encoder_hidden_states": normal(2, text, text_dim),
            "pooled_projections": normal(2, pooled),
        }

    def fixed(normal: Normal) -> Arguments:
        return {"timestep": 700.0 - 100 * torch.arange(2)}

    return model_case(name, (MODEL, config), values, fixed, **marks)


def controlnet_case(name: str, heads: int = 1, **marks: Any) -> Case:
    """That of 3.5 Large has blocks of one stream, and gets the transformer's embedded patches."""
    pooled, side = (2048, 128) if marks.get("full") else (16, 8)
    config = {
        "num_layers": 2,
        "num_attention_heads": heads,
        "joint_attention_dim": None,
        "pooled_projection_dim": pooled,
        "pos_embed_type": None,
        "use_pos_embed": False,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(2, side * side // 4, 64 * heads),
            "controlnet_cond": normal(2, 16, side, side),
            "pooled_projections": normal(2, pooled),
        }

    def fixed(normal: Normal) -> Arguments:
        return {"timestep": 700.0 - 100 * torch.arange(2)}

    return model_case(name, ("SD3ControlNetModel", config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_sd3",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16, one attention", dual=False, dtype=torch.float16),
        controlnet_case("a ControlNet"),
        case("3.5 Large", 38, dual=False, full=True),
        case("3.5 Medium", 24, full=True),
        controlnet_case("a ControlNet of 3.5 Large", 38, full=True),
    ],
)
