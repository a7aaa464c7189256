"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor

from ._steps import (
    Call,
    attend,
    layer,
    project_out,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.adaptive_norms import AdaLayerNormZero as AdaLayerNormZero
from ._steps.adaptive_norms import AdaLayerNormZeroSingle as AdaLayerNormZeroSingle
from ._steps.adaptive_norms import zero_norm_parts, zero_norms
from ._steps.flux_blocks import DOUBLE_PARTS, SINGLE_PARTS, double_block, single_block
from ._steps.joint import JOINT_PROJECTIONS, NORMS, flux_heads, heads_in_pairs, parted, rejoined
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_flux"
HEADS = heads_in_pairs(HOME)
_OF_ADAPTERS = {"ip_adapter_masks", "ip_hidden_states"}  # The stock processor never gets them.


@layer(HOME, DOUBLE_PARTS | zero_norm_parts("norm1", "norm1_context"))
def FluxTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    normed = zero_norms(call, temb, (self.norm1, x), (self.norm1_context, text))
    others = joint_attention_kwargs or {}
    return double_block(call, self, x, text, *normed, image_rotary_emb=image_rotary_emb, **others)


@layer(HOME, SINGLE_PARTS)
def FluxSingleTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    x = rejoined(text, x)
    normed, gate = self.norm(x, emb=temb)
    others = joint_attention_kwargs or {}
    x = single_block(call, self, x, normed, gate, image_rotary_emb=image_rotary_emb, **others)
    return x[:, : text.shape[1]], x[:, text.shape[1] :]


@layer(
    HOME, dict.fromkeys(NORMS, HEADS) | JOINT_PROJECTIONS, processors=(f"{HOME}:FluxAttnProcessor",)
)
def FluxAttention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    x, text, rotary = hidden_states, encoder_hidden_states, image_rotary_emb
    lacks_a_stream = (text is None) != (self.added_kv_proj_dim is None)
    if lacks_a_stream or (others and set(others) - _OF_ADAPTERS):
        return NotImplemented
    attended = attend(call, self, *flux_heads(call, HEADS, self, x, text, rotary), attention_mask)
    if text is None:
        return attended
    of_text, of_image = parted(attended, text.shape[1])
    return project_out(call, self, of_image, of_text)
