"""What the layer is equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "WanAnimateTransformer3DModel"
TINY = {
    **{"num_attention_heads": 1, "ffn_dim": 32, "text_dim": 16, "image_dim": None},
    **{"motion_encoder_channel_sizes": {"4": 8, "8": 8}, "motion_encoder_size": 8},
    **{"motion_style_dim": 8, "motion_dim": 4, "motion_encoder_dim": 8},
    "face_encoder_hidden_dim": 8,
}


def case(name: str, **marks: Any) -> Case:
    """The first frame is the reference, which has no pose. Each other has four of the face."""
    full = marks.get("full")
    batch, text, text_dim, face, (frames, *sides) = (
        (1, 512, 4096, 512, (20, 60, 104)) if full else (2, 9, 16, 8, (2, 4, 6))
    )
    config = {"num_layers": 1, "inject_face_latents_blocks": 1} | ({} if full else TINY)

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, 36, frames + 1, *sides),
            "pose_hidden_states": normal(batch, 16, frames, *sides),
            "encoder_hidden_states": normal(batch, text, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        return {
            "timestep": 700.0 - 100 * torch.arange(batch),
            "face_pixel_values": normal(batch, 3, 4 * frames - 3, face, face),
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_wan_animate",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("14B", full=True),
    ],
)
