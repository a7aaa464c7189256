"""The layers. Each runs in place of the forward of diffusers' class of the same name.

Chroma's attention modules are Flux.1's, and get the layer of that package.
"""

from typing import Any

from torch import Tensor

from ._steps import GATES, GELU, LAYER, Call, clipped, gate_residual, layer, norm_modulate
from ._steps.adaptive_norms import after_attention

HOME = "diffusers.models.transformers.transformer_chroma"


def _modulated(call: Call, norm: Any, x: Tensor, emb: Tensor, count: int) -> tuple[Any, ...]:
    """Uses the first two of `count` vectors as a shift and a scale, and passes on the others."""
    shift, scale, *others = emb.flatten(1, 2).chunk(count, dim=1)
    return norm_modulate(call, LAYER, norm, x, shift.unsqueeze(1), scale.unsqueeze(1)), *others


def _of_pairs(mask: Tensor | None) -> Tensor | None:
    """Multiplies as stock does. The pipeline's mask is of floats, so it is added to the scores."""
    return None if mask is None else mask[:, None, None, :] * mask[:, None, :, None]


@layer(HOME, {"norm": LAYER})
def ChromaAdaLayerNormZeroPruned(
    self: Any,
    call: Call,
    x: Tensor,
    timestep: Any = None,
    class_labels: Any = None,
    hidden_dtype: Any = None,
    emb: Any = None,
) -> Any:
    return _modulated(call, self.norm, x, emb, 6) if self.emb is None else NotImplemented


@layer(HOME, {"norm": LAYER})
def ChromaAdaLayerNormZeroSinglePruned(self: Any, call: Call, x: Tensor, emb: Any = None) -> Any:
    return _modulated(call, self.norm, x, emb, 3)


@layer(HOME, {"norm": LAYER})
def ChromaAdaLayerNormContinuousPruned(self: Any, call: Call, x: Tensor, emb: Tensor) -> Any:
    return _modulated(call, self.norm, x, emb.to(x.dtype), 2)[0]


@layer(HOME, {"norm2": LAYER, "norm2_context": LAYER, "gates": GATES})
def ChromaTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Any = None,
    attention_mask: Tensor | None = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    normed, *vectors = self.norm1(x, emb=temb[:, :6])
    normed_text, *text_vectors = self.norm1_context(text, emb=temb[:, 6:])
    attended, attended_text, *of_adapter = self.attn(
        hidden_states=normed,
        encoder_hidden_states=normed_text,
        image_rotary_emb=image_rotary_emb,
        attention_mask=_of_pairs(attention_mask),
        **(joint_attention_kwargs or {}),
    )
    x = after_attention(call, self.norm2, self.ff, x, attended, *vectors)
    x = x + of_adapter[0] if of_adapter else x
    text = after_attention(
        call, self.norm2_context, self.ff_context, text, attended_text, *text_vectors
    )
    return clipped(text), x


@layer(HOME, {"gates": GATES, "act_mlp": GELU})
def ChromaSingleTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Any = None,
    attention_mask: Tensor | None = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    normed, gate = self.norm(hidden_states, emb=temb)
    inner = self.proj_mlp(normed)
    attended = self.attn(
        hidden_states=normed,
        image_rotary_emb=image_rotary_emb,
        attention_mask=_of_pairs(attention_mask),
        **(joint_attention_kwargs or {}),
    )
    branch = self.proj_out(GELU(call, self.act_mlp, inner, None, prefix=attended))
    return clipped(gate_residual(call, hidden_states, branch, gate.unsqueeze(1)))
