"""What the layers are equal to: diffusers' own model, with random weights."""

from typing import Any

import torch

from samebits.spec import Arguments, Case
from samebits.spec_parts.models import Normal, family_spec, model_case

HOME = "diffusers.models.transformers.transformer_qwenimage21"
MODEL = "QwenImage21Transformer2DModel"


def filled_cache(normal: Normal, blocks: int, *shape: int) -> Any:
    from diffusers.models.transformers.transformer_qwenimage21 import QwenImage21KVCache

    cache = QwenImage21KVCache(blocks)
    for index in range(blocks):
        cache.get_layer(index).store(normal(*shape), normal(*shape))
    return cache


def case(
    name: str, *, edits: bool = False, cached: bool = False, causal: bool = True, **marks: Any
) -> Case:
    """In editing, a given image lies inside a padded prompt. A slot of the prompt is four rows."""
    batch, heads, text_dim, blocks, text, side = (
        (1, 32, 4096, 2, 100, 64) if marks.get("full") else (2, 1, 16, 1, 7, 4)
    )
    config = {
        "num_layers": blocks,
        "num_attention_heads": heads,
        "context_in_dim": text_dim,
        "causal_condition": causal,
    }
    rows, slots = side * side, side * side // 4
    prompt = text + edits * slots

    def values(normal: Normal) -> Arguments:
        return {
            "hidden_states": normal(batch, (1 + edits) * rows, 64),
            "encoder_hidden_states": normal(batch, prompt, text_dim),
        }

    def fixed(normal: Normal) -> Arguments:
        place = torch.arange(prompt + slots)
        is_image = (place >= prompt) | ((place >= 2) & (place < 2 + edits * slots))
        seen = place[:prompt] < prompt - 1 - torch.arange(batch)[:, None]
        cache = (
            filled_cache(normal, blocks, batch, text + edits * rows, heads, 128) if cached else None
        )
        return {
            "timestep": 0.7 - 0.1 * torch.arange(batch),
            "img_shapes": [[(1, side, side)] * (1 + edits)] * batch,
            "img_mask": is_image.repeat(batch, 1),
            "encoder_hidden_states_mask": seen if edits else None,
            "kv_cache": cache,
            "kv_cache_mode": "cached" if cached else None,
        }

    return model_case(name, (MODEL, config), values, fixed, **marks)


SPEC = family_spec(
    HOME,
    MODEL,
    [
        case("bf16", edits=True, probe=True),
        case("fp32", dtype=torch.float32),
        case("fp16, one timestep", causal=False, dtype=torch.float16),
        case("cached keys", edits=True, cached=True),
        case("Qwen-Image 2.1", cached=True, full=True),
        case("no cache", full=True),
        case("editing, no cache", edits=True, full=True),
    ],
)
