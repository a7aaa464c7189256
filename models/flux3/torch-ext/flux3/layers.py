"""The layers. Each runs in place of the forward of diffusers' class of the same name.

Every shift, scale and gate of this model has a vector for each row.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._steps import (
    GATES,
    LAYER,
    PROJECTIONS,
    RMS,
    Call,
    added,
    attend,
    deferred,
    gate_residual,
    layer,
    linears,
    norm_modulate,
    project_out,
    projected,
    queries_and_keys,
)
from ._steps.feed_forwards import swiglu_feed_forward, swiglu_parts
from ._steps.joint import heads_in_pairs
from ._steps.norms import FLOAT_RMS
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_flux3"


# Stock widens queries and keys to float32, and rounds them only after the rotation.
HEADS = heads_in_pairs(HOME, replace(RMS, formula=FLOAT_RMS, in_float=True))


def _both_branches(call: Call, block: Any, x: Tensor, rotary: Any) -> Tensor:
    attended = block.attn(hidden_states=x, image_rotary_emb=rotary)
    return added(call, attended, deferred(call, block.ff, x))


@layer(HOME, {"norm": LAYER, "gates": GATES})
def Flux3ModeTransformerBlock(
    self: Any, call: Call, hidden_states: Tensor, temb_mod: Tensor, image_rotary_emb: Any
) -> Any:
    shift, scale, gate = temb_mod.chunk(3, dim=-1)
    normed, x = norm_modulate(call, LAYER, self.norm, hidden_states, shift, scale, forks=True)
    return gate_residual(call, x, _both_branches(call, self, normed, image_rotary_emb), gate)


@layer(HOME, {"norm": LAYER, "gates": GATES})
def Flux3SingleTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb_mod: Tensor,
    temb_mod_context: Tensor,
    image_rotary_emb: Any,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    *vectors, gate = temb_mod.chunk(3, dim=-1)
    *text_vectors, text_gate = temb_mod_context.chunk(3, dim=-1)
    normed, x = norm_modulate(call, LAYER, self.norm, x, *vectors, forks=True)
    normed_text, text = norm_modulate(call, LAYER, self.norm, text, *text_vectors, forks=True)
    both = torch.cat([normed_text, normed], dim=1)
    both = _both_branches(call, self, both, image_rotary_emb)
    of_text, of_image = both.split([text.shape[1], x.shape[1]], dim=1)
    return gate_residual(call, text, of_text, text_gate), gate_residual(call, x, of_image, gate)


@layer(
    HOME,
    {"norm_q": HEADS, "norm_k": HEADS, **PROJECTIONS},
    processors=(f"{HOME}:Flux3AttnProcessor",),
)
def Flux3Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
) -> Any:
    q, k, v = projected(call, self, hidden_states)
    size = q.shape[2] // self.heads
    if not q.dtype == k.dtype == v.dtype:  # They are to be rounded to that of v alone.
        q, k = q.float(), k.float()
    q, k = queries_and_keys(call, HEADS, self, size, q, k, image_rotary_emb)
    attended = attend(call, self, q.to(v.dtype), k.to(v.dtype), v, attention_mask)
    return project_out(call, self, attended)


@layer(HOME, swiglu_parts("act_fn", f"{HOME}:Flux3SwiGLU") | linears("linear_in", "linear_out"))
def Flux3FeedForward(self: Any, call: Call, x: Tensor) -> Any:
    return swiglu_feed_forward(call, self, x)


@layer(HOME, {"norm": LAYER})
def Flux3AdaLayerNorm(self: Any, call: Call, hidden_states: Tensor, temb: Tensor) -> Any:
    scale, shift = self.linear(self.act_fn(temb)).chunk(2, dim=-1)
    return norm_modulate(call, LAYER, self.norm, hidden_states, shift, scale)
