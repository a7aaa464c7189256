"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor

from ._steps import (
    DIFFUSERS_RMS,
    GATES,
    LAYER,
    Call,
    added,
    attend,
    deferred,
    feed_forward_parts,
    layer,
    norm_modulate,
    project_each,
    project_out,
    queries_and_keys,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.adaptive_norms import AdaLayerNormZero as AdaLayerNormZero
from ._steps.attention import GENERIC
from ._steps.blocks import after_attention
from ._steps.joint import JOINT_PROJECTIONS, NORMS, heads_in_pairs, joint_heads
from ._steps.modulation import modulated
from ._steps.rotary import NO_ANGLES
from ._steps.timesteps import Timesteps as Timesteps

HEADS = heads_in_pairs("diffusers.models.embeddings", DIFFUSERS_RMS)  # They are never rotated.
_PARTS: dict[str, Any] = {"norm2": LAYER, "gates": GATES, **feed_forward_parts("ff")}


@layer(
    GENERIC,
    dict.fromkeys(NORMS, HEADS) | JOINT_PROJECTIONS,
    processors=(f"{GENERIC}:JointAttnProcessor2_0",),
    other_processors=(f"{GENERIC}:FusedJointAttnProcessor2_0",),
)
def Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    **others: Any,
) -> Any:
    """Ignores the mask, as the processor does."""
    x, text, size = hidden_states, encoder_hidden_states, self.inner_dim // self.heads
    if others:
        return NotImplemented
    if text is None:
        q, k, v = project_each(call, x, self.to_q, self.to_k, self.to_v)
        q, k = queries_and_keys(call, HEADS, self, size, q, k, None)
        return project_out(call, self, attend(call, self, q, k, v, None, has_backends=False))
    heads = joint_heads(
        call, HEADS, self, size, (x, NO_ANGLES), (text, NO_ANGLES), text_first=False
    )
    attended, rows = attend(call, self, *heads, None, has_backends=False), x.shape[1]
    if self.context_pre_only:
        return project_out(call, self, attended[:, :rows]), attended[:, rows:]
    return project_out(call, self, attended[:, :rows], attended[:, rows:], text_first=True)


@layer("diffusers.models.normalization", {"norm": LAYER})
def SD35AdaLayerNormZeroX(self: Any, call: Call, hidden_states: Tensor, emb: Any = None) -> Any:
    x = hidden_states
    shift, scale, *vectors, shift2, scale2, gate2 = self.linear(self.silu(emb)).chunk(9, dim=1)
    pairs = (shift[:, None], scale[:, None]), (shift2[:, None], scale2[:, None])
    if call.unskippable:  # Its hooks are to run once.
        normed = self.norm(x)
        first, second = [modulated(normed, *pair) for pair in pairs]
    else:
        first, second = [norm_modulate(call, LAYER, self.norm, x, *pair) for pair in pairs]
    return first, *vectors, second, gate2


@layer(
    "diffusers.models.attention",
    {**_PARTS, "norm2_context": LAYER, **feed_forward_parts("ff_context")},
)
def JointTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    if self._chunk_size is not None:
        return NotImplemented
    x, text, others = hidden_states, encoder_hidden_states, joint_attention_kwargs or {}
    normed, gate, shift, scale, last_gate, *of_second = self.norm1(x, emb=temb)
    if self.context_pre_only:
        normed_text, text_vectors = self.norm1_context(text, temb), []
    else:
        normed_text, *text_vectors = self.norm1_context(text, emb=temb)
    attended, attended_text = deferred(
        call, self.attn, hidden_states=normed, encoder_hidden_states=normed_text, **others
    )
    if self.use_dual_attention:
        x = added(call, x, attended, gate.unsqueeze(1))
        normed, gate = of_second
        attended = deferred(call, self.attn2, hidden_states=normed, **others)
    image = self.norm2, self.ff, x, attended, gate, shift, scale, last_gate
    if self.context_pre_only:
        return None, *after_attention(call, image)
    of_text = self.norm2_context, self.ff_context, text, attended_text, *text_vectors
    x, text = after_attention(call, image, of_text)
    return text, x


@layer("diffusers.models.transformers.transformer_sd3", _PARTS)
def SD3SingleTransformerBlock(self: Any, call: Call, hidden_states: Tensor, temb: Tensor) -> Any:
    normed, *vectors = self.norm1(hidden_states, emb=temb)
    attended = deferred(call, self.attn, hidden_states=normed, encoder_hidden_states=None)
    return after_attention(call, (self.norm2, self.ff, hidden_states, attended, *vectors))[0]
