"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor

from ._steps import (
    GATES,
    GELU,
    LAYER,
    Call,
    attend,
    clipped,
    gate_residual,
    layer,
    project_out,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.adaptive_norms import AdaLayerNormZero as AdaLayerNormZero
from ._steps.adaptive_norms import AdaLayerNormZeroSingle as AdaLayerNormZeroSingle
from ._steps.adaptive_norms import after_attention
from ._steps.joint import NORMS, flux_heads, heads_in_pairs, parted, rejoined
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_flux"
HEADS = heads_in_pairs(HOME)
_OF_ADAPTERS = {"ip_adapter_masks", "ip_hidden_states"}  # The stock processor never gets them.


@layer(HOME, {"norm2": LAYER, "norm2_context": LAYER, "gates": GATES})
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
    normed, *vectors = self.norm1(x, emb=temb)
    normed_text, *text_vectors = self.norm1_context(text, emb=temb)
    attended, attended_text, *of_adapter = self.attn(
        hidden_states=normed,
        encoder_hidden_states=normed_text,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    x = after_attention(call, self.norm2, self.ff, x, attended, *vectors)
    x = x + of_adapter[0] if of_adapter else x
    text = after_attention(
        call, self.norm2_context, self.ff_context, text, attended_text, *text_vectors
    )
    return clipped(text), x


@layer(HOME, {"gates": GATES, "act_mlp": GELU})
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
    inner = self.proj_mlp(normed)
    attended = self.attn(
        hidden_states=normed,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    branch = self.proj_out(GELU(call, self.act_mlp, inner, None, prefix=attended))
    x = clipped(gate_residual(call, x, branch, gate.unsqueeze(1)))
    return x[:, : text.shape[1]], x[:, text.shape[1] :]


@layer(HOME, dict.fromkeys(NORMS, HEADS), processors=(f"{HOME}:FluxAttnProcessor",))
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
    return project_out(self, of_image), self.to_add_out(of_text)
