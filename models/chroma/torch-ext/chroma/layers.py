"""The layers. Each runs in place of the forward of diffusers' class of the same name.

Chroma's attention modules are Flux.1's, and get the layer of that package.
"""

from typing import Any

from torch import Tensor

from ._steps import (
    LAYER,
    Call,
    layer,
    norm_modulate,
)
from ._steps.flux_blocks import DOUBLE_PARTS, SINGLE_PARTS, double_block, single_block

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


@layer(HOME, DOUBLE_PARTS)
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
    normed = self.norm1(x, emb=temb[:, :6]), self.norm1_context(text, emb=temb[:, 6:])
    own = {"image_rotary_emb": image_rotary_emb, "attention_mask": _of_pairs(attention_mask)}
    return double_block(call, self, x, text, *normed, **own, **(joint_attention_kwargs or {}))


@layer(HOME, SINGLE_PARTS)
def ChromaSingleTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Any = None,
    attention_mask: Tensor | None = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    x, normed = hidden_states, self.norm(hidden_states, emb=temb)
    own = {"image_rotary_emb": image_rotary_emb, "attention_mask": _of_pairs(attention_mask)}
    return single_block(call, self, x, *normed, **own, **(joint_attention_kwargs or {}))
