"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

import sys
from typing import Any

import torch
from torch import Tensor

from ._steps import (
    DIFFUSERS_RMS,
    GATES,
    LAYER,
    Call,
    Heads,
    Vectors,
    attend,
    clipped,
    deferred,
    feed_forward_parts,
    layer,
    norm_modulate,
    project_out,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.attention import GENERIC
from ._steps.blocks import after_attention
from ._steps.joint import JOINT_PROJECTIONS, NORMS, joint_heads, parted
from ._steps.rotary import complex_tables
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_qwenimage"
_BLOCK_NORMS = ("img_norm1", "img_norm2", "txt_norm1", "txt_norm2")


def _rotate(x: Tensor, freqs: Tensor) -> Any:
    return sys.modules[HOME].apply_rotary_emb_qwen(x, freqs, use_real=False)


HEADS = Heads(
    DIFFUSERS_RMS, across=False, rotation="complex", rotate=_rotate, tables=complex_tables
)


def _vectors(modulation: Tensor, index: Tensor | None = None) -> Any:
    """Splits a modulation. With an index, its first rows are for index 0 alone."""
    if index is None:
        return modulation.unsqueeze(1).chunk(6, dim=-1)
    pairs, choice = modulation.unflatten(0, (2, -1)).transpose(0, 1), index != 0
    return [Vectors(values, choice=choice) for values in pairs.chunk(6, dim=-1)]


@layer(
    HOME,
    {
        **dict.fromkeys(_BLOCK_NORMS, LAYER),
        "gates": GATES,
        **feed_forward_parts("img_mlp", "txt_mlp"),
    },
)
def QwenImageTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    encoder_hidden_states_mask: Tensor | None,
    temb: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
    modulate_index: Tensor | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    of_image = _vectors(self.img_mod(temb), modulate_index)
    of_text = _vectors(self.txt_mod(temb.chunk(2)[0] if self.zero_cond_t else temb))
    branch, x = norm_modulate(call, LAYER, self.img_norm1, x, *of_image[:2], forks=True)
    text_branch, text = norm_modulate(call, LAYER, self.txt_norm1, text, *of_text[:2], forks=True)
    branch, text_branch = deferred(
        call,
        self.attn,
        hidden_states=branch,
        encoder_hidden_states=text_branch,
        encoder_hidden_states_mask=encoder_hidden_states_mask,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    x, text = after_attention(
        call,
        (self.img_norm2, self.img_mlp, x, branch, *of_image[2:]),
        (self.txt_norm2, self.txt_mlp, text, text_branch, *of_text[2:]),
    )
    return clipped(text), clipped(x)


@layer(
    GENERIC,
    dict.fromkeys(NORMS, HEADS) | JOINT_PROJECTIONS,
    processors=(f"{HOME}:QwenDoubleStreamAttnProcessor2_0",),
)
def Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    **others: Any,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    mask = others.pop("encoder_hidden_states_mask", None)
    rotary = others.pop("image_rotary_emb", None)
    if others or text is None or attention_mask is not None:
        return NotImplemented
    if mask is not None:
        seen = torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
        mask = torch.cat([mask, seen], dim=1)[:, None, None]
    size = self.inner_dim // self.heads
    of_image, of_text = [HEADS.angles(each, size) for each in rotary or (None, None)]
    q, k, v = joint_heads(call, HEADS, self, size, (x, of_image), (text, of_text))
    for_text, for_image = parted(attend(call, self, q, k, v, mask), text.shape[1])
    return project_out(call, self, for_image, for_text)
