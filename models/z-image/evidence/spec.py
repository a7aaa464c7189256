"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "ZImageTransformer2DModel"


def case(name: str, sides: tuple[int, ...] = (8, 8), **marks: Any) -> Case:
    """Samples of unequal sides are padded, and get a mask."""
    heads, text_dim, text, blocks = (30, 2560, 100, 2) if marks.get("full") else (3, 16, 7, 1)
    config = {
        "dim": 128 * heads,
        "n_heads": heads,
        "n_kv_heads": heads,
        "n_layers": blocks,
        "n_refiner_layers": blocks,
        "cap_feat_dim": text_dim,
    }

    def values(normal: Normal) -> Arguments:
        return {"t": normal(len(sides))}

    def fixed(normal: Normal) -> Arguments:
        return {
            "x": [normal(16, 1, side, side) for side in sides],
            "cap_feats": [normal(text, text_dim) for _ in sides],
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_z_image",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("unequal sizes", (8, 14)),
        case("1024 pixels", (128,), full=True),
    ],
)
