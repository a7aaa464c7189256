"""What the layers are equal to: diffusers' own models, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

MODEL = "UNet2DConditionModel"
DOWN, UP = ("DownBlock2D", "CrossAttnDownBlock2D"), ("CrossAttnUpBlock2D", "UpBlock2D")
TINY = {
    "block_out_channels": (16, 64),
    "down_block_types": DOWN,
    "layers_per_block": 1,
    "norm_num_groups": 4,
    "attention_head_dim": 1,
    "cross_attention_dim": 16,
}
XL = {
    "block_out_channels": (320, 640, 1280),
    "attention_head_dim": (5, 10, 20),
    "cross_attention_dim": 2048,
    "down_block_types": (*DOWN, DOWN[1]),
    "up_block_types": (UP[0], *UP),
    "transformer_layers_per_block": (1, 2, 10),
    "use_linear_projection": True,
    "addition_embed_type": "text_time",
    "addition_time_embed_dim": 256,
    "projection_class_embeddings_input_dim": 2816,
}


def case(
    name: str,
    config: dict[str, Any],
    side: int = 4,
    *,
    model: str = MODEL,
    padded: bool = False,
    **marks: Any,
) -> Case:
    """Has a batch of two, as guidance does."""
    text = 77 if marks.get("full") else 7

    def values(normal: Normal) -> Arguments:
        return {
            "sample": normal(2, 4, side, side),
            "encoder_hidden_states": normal(2, text, config["cross_attention_dim"]),
        }

    def fixed(normal: Normal) -> Arguments:
        found: Arguments = {"timestep": torch.tensor(700.0)}
        if "addition_embed_type" in config:
            found["added_cond_kwargs"] = {"text_embeds": normal(2, 1280), "time_ids": normal(2, 6)}
        if padded:
            found["encoder_attention_mask"] = torch.arange(text) < torch.tensor([[3], [5]])
        if model != MODEL:
            found["controlnet_cond"] = normal(2, 3, side, side)
        return found

    return model_case(name, (model, config), values, fixed, **marks)


UNET = TINY | {"up_block_types": UP}
SPEC = family_spec(
    "diffusers.models.unets.unet_2d_condition",
    MODEL,
    [
        case("bf16", UNET | {"use_linear_projection": True}),
        # In bfloat16 the stock norms raise under the CPU's autocast to float16.
        case("fp32", UNET, dtype=torch.float32, probe=True),
        case("fp16, padded", UNET, padded=True, dtype=torch.float16),
        case(
            "a ControlNet",
            TINY | {"conditioning_embedding_out_channels": (8,)},
            model="ControlNetModel",
        ),
        case("XL", XL, 128, dtype=torch.float16, full=True),
        case("1.5", {"cross_attention_dim": 768}, 64, dtype=torch.float16, full=True),
    ],
    queries="to_q",
)
