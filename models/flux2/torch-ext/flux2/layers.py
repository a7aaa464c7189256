"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from ._steps import (
    GATES,
    LAYER,
    SILU,
    Activation,
    Call,
    attend,
    clipped,
    gate_residual,
    layer,
    norm_modulate,
    project_out,
    queries_and_keys,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.adaptive_norms import after_attention
from ._steps.joint import NORMS, flux_heads, heads_in_pairs, rejoined
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_flux2"
HEADS = heads_in_pairs(HOME)
_BLOCK_NORMS = ("norm1", "norm1_context", "norm2", "norm2_context")


def _vectors(modulation: Tensor, count: int) -> tuple[Tensor, ...]:
    return (modulation.unsqueeze(1) if modulation.dim() == 2 else modulation).chunk(count, dim=-1)


def _swiglu_parts(name: str) -> dict[str, Activation]:
    return {name: replace(SILU, kind=f"{HOME}:Flux2SwiGLU"), f"{name}.gate_fn": SILU}


def _must_call(call: Call, swiglu: Any) -> bool:
    """Tells whether the activation has to get its two halves as stock's slices."""
    is_unskippable = bool(call.unskippable) and swiglu in call.unskippable
    return is_unskippable or getattr(swiglu.gate_fn, "inplace", False)


@layer(HOME, {**dict.fromkeys(_BLOCK_NORMS, LAYER), "gates": GATES})
def Flux2TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb_mod_img: Tensor,
    temb_mod_txt: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    vectors, text_vectors = _vectors(temb_mod_img, 6), _vectors(temb_mod_txt, 6)
    branch, x = norm_modulate(call, LAYER, self.norm1, x, *vectors[:2], forks=True)
    text_branch, text = norm_modulate(
        call, LAYER, self.norm1_context, text, *text_vectors[:2], forks=True
    )
    branch, text_branch = self.attn(
        hidden_states=branch,
        encoder_hidden_states=text_branch,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    x = after_attention(call, self.norm2, self.ff, x, branch, *vectors[2:])
    text = after_attention(
        call, self.norm2_context, self.ff_context, text, text_branch, *text_vectors[2:]
    )
    return clipped(text), x


@layer(HOME, {"norm": LAYER, "gates": GATES})
def Flux2SingleTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None,
    temb_mod: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
    split_hidden_states: bool = False,
    text_seq_len: int | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    if text is not None:
        x, text_seq_len = rejoined(text, x), text.shape[1]
    shift, scale, gate = _vectors(temb_mod, 3)
    branch, x = norm_modulate(call, LAYER, self.norm, x, shift, scale, forks=True)
    branch = self.attn(
        hidden_states=branch,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    x = clipped(gate_residual(call, x, branch, gate))
    return (x[:, :text_seq_len], x[:, text_seq_len:]) if split_hidden_states else x


@layer(HOME, dict.fromkeys(NORMS, HEADS), processors=(f"{HOME}:Flux2AttnProcessor",))
def Flux2Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    x, text, rotary = hidden_states, encoder_hidden_states, image_rotary_emb
    if others or (text is None) != (self.added_kv_proj_dim is None):
        return NotImplemented
    attended = attend(call, self, *flux_heads(call, HEADS, self, x, text, rotary), attention_mask)
    if text is None:
        return project_out(self, attended)
    attended_text = self.to_add_out(attended[:, : text.shape[1]])
    return project_out(self, attended[:, text.shape[1] :]), attended_text


@layer(
    HOME,
    {"norm_q": HEADS, "norm_k": HEADS, **_swiglu_parts("mlp_act_fn")},
    processors=(f"{HOME}:Flux2ParallelSelfAttnProcessor",),
)
def Flux2ParallelSelfAttention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    if others or _must_call(call, self.mlp_act_fn):
        return NotImplemented
    # Tensor parallelism leaves each rank the same share of every part.
    projected = self.to_qkv_mlp_proj(hidden_states)
    whole = 3 * self.inner_dim + self.mlp_hidden_dim * self.mlp_mult_factor
    width = projected.shape[-1] * self.inner_dim // whole
    half = (projected.shape[-1] - 3 * width) // 2
    q, k, v, gate, value = projected.split([width] * 3 + [half] * 2, dim=-1)
    q, k = queries_and_keys(call, HEADS, self, self.head_dim, q, k, image_rotary_emb)
    attended = attend(call, self, q, k, v, attention_mask)
    return self.to_out(SILU(call, self.mlp_act_fn.gate_fn, gate, value, prefix=attended))


@layer(HOME, _swiglu_parts("act_fn"))
def Flux2FeedForward(self: Any, call: Call, x: Tensor) -> Any:
    if _must_call(call, self.act_fn):
        return NotImplemented
    gate, value = self.linear_in(x).chunk(2, dim=-1)
    return self.linear_out(SILU(call, self.act_fn.gate_fn, gate, value))
