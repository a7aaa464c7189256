"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "LTX2VideoTransformer3DModel"
NEWER = (
    "gated_attn",
    "cross_attn_mod",
    "audio_gated_attn",
    "audio_cross_attn_mod",
    "perturbed_attn",
)


def case(
    name: str,
    *,
    newer: bool = False,
    rope: str = "split",
    call: Arguments | None = None,
    **marks: Any,
) -> Case:
    """`newer` is 2.3, from an image: gated heads, and a timestep for each row of the video."""
    full = marks.get("full")
    batch, heads, caption, text, audio = (1, 32, 3840, 1024, 126) if full else (2, 1, 16, 8, 9)
    frames, height, width = (16, 16, 24) if full else (2, 3, 3)
    rows, audio_size = frames * height * width, 64 if full else 128
    config = dict.fromkeys(NEWER, newer) | {
        "num_layers": 2 if full else 1,
        "rope_type": rope,
        "caption_channels": caption,
        "use_prompt_embeddings": not newer,
        "num_attention_heads": heads,
        "cross_attention_dim": 128 * heads,
        "audio_num_attention_heads": heads,
        "audio_attention_head_dim": audio_size,
        "audio_cross_attention_dim": audio_size * heads,
    }

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, rows, 128),
            "audio_hidden_states": normal(batch, audio, 128),
            "encoder_hidden_states": normal(batch, text, 128 * heads if newer else caption),
            "audio_encoder_hidden_states": normal(
                batch, text, audio_size * heads if newer else caption
            ),
        }

    def fixed(normal: Normal) -> Arguments:
        step = 700.0 - 100 * torch.arange(batch)
        seen = (torch.arange(text) < text - 3 * torch.arange(batch)[:, None]).long()
        return {
            "timestep": step[:, None] * (torch.arange(rows) >= height * width) if newer else step,
            "audio_timestep": step,
            "sigma": step,
            "use_cross_timestep": newer,
            "encoder_attention_mask": seen,
            "audio_encoder_attention_mask": seen,
            "num_frames": frames,
            "height": height,
            "width": width,
            "audio_num_frames": audio,
        } | (call or {})

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    "diffusers.models.transformers.transformer_ltx2",
    MODEL,
    [
        case("bf16", probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16", dtype=torch.float16),
        case("2.3", newer=True),
        case("interleaved", rope="interleaved"),
        case("isolated modalities", call={"isolate_modalities": True}),
        case("perturbed", newer=True, call={"spatio_temporal_guidance_blocks": [0]}),
        case("2.0", full=True),
        case("2.3, image to video", newer=True, full=True),
    ],
)
