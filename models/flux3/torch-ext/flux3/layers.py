"""The layers. Each runs in place of the forward of diffusers' class of the same name.

Every shift, scale and gate of this model has a vector for each row.
"""

import sys
from typing import Any

import torch
from torch import Tensor

from ._steps import (
    GATES,
    LAYER,
    RMS,
    SILU,
    Call,
    Heads,
    attend,
    gate_residual,
    layer,
    norm_modulate,
    project_out,
    projected,
    queries_and_keys,
)
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_flux3"


class _HeadsInFloat(Heads):
    """Stock widens queries and keys to float32, and rounds them only after the rotation."""

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return super().why_not(call, owner, module, x.float())


def _rotate(x: Tensor, embedding: Any) -> Any:
    return sys.modules[HOME].apply_rotary_emb(x, embedding, sequence_dim=1)


HEADS = _HeadsInFloat(RMS, across=False, rotation="pairs", rotate=_rotate)


@layer(HOME, {"norm": LAYER, "gates": GATES})
def Flux3ModeTransformerBlock(
    self: Any, call: Call, hidden_states: Tensor, temb_mod: Tensor, image_rotary_emb: Any
) -> Any:
    shift, scale, gate = temb_mod.chunk(3, dim=-1)
    normed, x = norm_modulate(call, LAYER, self.norm, hidden_states, shift, scale, forks=True)
    branch = self.attn(hidden_states=normed, image_rotary_emb=image_rotary_emb) + self.ff(normed)
    return gate_residual(call, x, branch, gate)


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
    both = self.attn(hidden_states=both, image_rotary_emb=image_rotary_emb) + self.ff(both)
    of_text, of_image = both.split([text.shape[1], x.shape[1]], dim=1)
    return gate_residual(call, text, of_text, text_gate), gate_residual(call, x, of_image, gate)


@layer(HOME, {"norm_q": HEADS, "norm_k": HEADS}, processors=(f"{HOME}:Flux3AttnProcessor",))
def Flux3Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
) -> Any:
    q, k, v = projected(self, hidden_states)
    size = q.shape[2] // self.heads
    q, k = queries_and_keys(call, HEADS, self, size, q.float(), k.float(), image_rotary_emb)
    return project_out(self, attend(call, self, q.to(v.dtype), k.to(v.dtype), v, attention_mask))


@layer(HOME, {"gate_fn": SILU})
def Flux3SwiGLU(self: Any, call: Call, x: Tensor) -> Any:
    if SILU.why_not(call, self, self.gate_fn, x):  # One that works in place needs stock's slices.
        return NotImplemented
    gate, value = x.chunk(2, dim=-1)
    return SILU(call, self.gate_fn, gate, value)


@layer(HOME, {"norm": LAYER})
def Flux3AdaLayerNorm(self: Any, call: Call, hidden_states: Tensor, temb: Tensor) -> Any:
    scale, shift = self.linear(self.act_fn(temb)).chunk(2, dim=-1)
    return norm_modulate(call, LAYER, self.norm, hidden_states, shift, scale)
