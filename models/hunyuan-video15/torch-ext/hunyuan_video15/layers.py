"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

import sys
from typing import Any

from torch import Tensor, nn

from . import whole_model
from ._steps import (
    DIFFUSERS_RMS,
    GATES,
    LAYER,
    Call,
    attend,
    deferred,
    feed_forward_parts,
    layer,
    project_out,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.adaptive_norms import AdaLayerNormZero as AdaLayerNormZero
from ._steps.attention import GENERIC
from ._steps.blocks import after_attention
from ._steps.joint import JOINT_PROJECTIONS, NORMS, heads_in_pairs, joint_heads
from ._steps.layouts import TRANSPOSITION
from ._steps.rotary import NO_ANGLES

HOME = "diffusers.models.transformers.transformer_hunyuan_video15"
HEADS = heads_in_pairs("diffusers.models.embeddings", DIFFUSERS_RMS)


def _in_refiner(parent: nn.Module) -> str | None:
    """Looks at all of the parent's classes, since FSDP2 adds one."""
    refines = any("TokenRefiner" in kind.__name__ for kind in type(parent).__mro__)
    return "it has no norm and no rotary embedding" if refines else None


@layer(
    HOME,
    {
        "norm2": LAYER,
        "norm2_context": LAYER,
        "gates": GATES,
        "layout": TRANSPOSITION,
        **feed_forward_parts("ff", "ff_context"),
    },
)
def HunyuanVideo15TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    attention_mask: Tensor | None = None,
    freqs_cis: Any = None,
    *unused: Any,
    **keywords: Any,
) -> Any:
    # The model keeps its video transposed, which each op would copy.
    x, text = TRANSPOSITION.to_rows(call, hidden_states), encoder_hidden_states
    normed, *vectors = self.norm1(x, emb=temb)
    normed_text, *text_vectors = self.norm1_context(text, emb=temb)
    branch, text_branch = deferred(
        call,
        self.attn,
        hidden_states=normed,
        encoder_hidden_states=normed_text,
        attention_mask=attention_mask,
        image_rotary_emb=freqs_cis,
    )
    x, text = after_attention(
        call,
        (self.norm2, self.ff, x, branch, *vectors),
        (self.norm2_context, self.ff_context, text, text_branch, *text_vectors),
    )
    return TRANSPOSITION.laid_out_like(call, hidden_states, x), text


@layer(
    GENERIC,
    dict.fromkeys(NORMS, HEADS) | JOINT_PROJECTIONS,
    processors=(f"{HOME}:HunyuanVideo15AttnProcessor2_0",),
    other_processors=(f"{GENERIC}:AttnProcessor2_0",),
    no_gain=_in_refiner,
)
def Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Any = None,
    **others: Any,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    rotary = others.pop("image_rotary_emb", None)
    if others or text is None or self.to_out is None or self.to_add_out is None:
        return NotImplemented
    size = self.inner_dim // self.heads
    streams = (x, HEADS.angles(rotary, size)), (text, NO_ANGLES)
    q, k, v = joint_heads(call, HEADS, self, size, *streams, text_first=False)
    before = q.shape[1] - attention_mask.shape[1]
    seen = nn.functional.pad(attention_mask, (before, 0), value=True).bool()
    attended = attend(call, self, q, k, v, None, seen=seen)
    rows = x.shape[1]
    return project_out(call, self, attended[:, :rows], attended[:, rows:])


@layer(HOME, {})
def HunyuanVideo15Transformer3DModel(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    timestep: Tensor,
    encoder_hidden_states: Tensor,
    encoder_attention_mask: Any,
    timestep_r: Tensor | None = None,
    encoder_hidden_states_2: Any = None,
    encoder_attention_mask_2: Any = None,
    image_embeds: Any = None,
    attention_kwargs: dict[str, Any] | None = None,
    return_dict: bool = True,
) -> Any:
    if attention_kwargs and attention_kwargs.get("scale", 1) != 1:  # Stock reads only a keyword's.
        return NotImplemented
    texts = encoder_hidden_states, encoder_hidden_states_2, image_embeds
    masks = encoder_attention_mask, encoder_attention_mask_2
    for each in (*texts, *masks):
        is_beside = type(each) is Tensor and each.device == hidden_states.device
        if not is_beside or len(each) != len(hidden_states):
            return NotImplemented
    if any(mask.shape != text.shape[:2] for mask, text in zip(masks, texts, strict=False)):
        return NotImplemented
    home = sys.modules[HOME]
    scaled = home.apply_lora_scale("attention_kwargs")(whole_model.forward)
    out = scaled(
        self, hidden_states, timestep, texts, masks, timestep_r, attention_kwargs=attention_kwargs
    )
    return home.Transformer2DModelOutput(sample=out) if return_dict else (out,)
