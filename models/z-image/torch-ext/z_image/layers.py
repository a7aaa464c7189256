"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._steps import (
    DIFFUSERS_RMS,
    PROJECTIONS,
    SILU,
    Call,
    Heads,
    attend,
    gated,
    layer,
    linears,
    norm_modulate,
    project_each,
    project_out,
    queries_and_keys,
)
from ._steps.attention import GENERIC
from ._steps.rotary import complex_tables

HOME = "diffusers.models.transformers.transformer_z_image"
_BLOCK_NORMS = ("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2")


def _rotate(x: Tensor, freqs: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(3, (-1, 2)))
    return torch.view_as_real(pairs * freqs.unsqueeze(2)).flatten(3).type_as(x)


HEADS = Heads(
    DIFFUSERS_RMS, across=False, rotation="complex", rotate=_rotate, tables=complex_tables
)


def _branch_added(call: Call, norm: Any, x: Tensor, branch: Tensor, gate: Tensor | None) -> Any:
    """Returns `x + gate * norm(branch)`, which is a modulation with x for its shift."""
    if x.is_contiguous():
        return norm_modulate(call, DIFFUSERS_RMS, norm, branch, x, gate, add_one=False)
    # The sum has the strides of x, where the op's would have the branch's.
    return x + norm_modulate(call, DIFFUSERS_RMS, norm, branch, None, gate, add_one=False)


@layer(HOME, dict.fromkeys(_BLOCK_NORMS, DIFFUSERS_RMS))
def ZImageTransformerBlock(
    self: Any,
    call: Call,
    x: Tensor,
    attn_mask: Tensor | None,
    freqs_cis: Tensor,
    adaln_input: Tensor | None = None,
    noise_mask: Tensor | None = None,
    adaln_noisy: Tensor | None = None,
    adaln_clean: Tensor | None = None,
) -> Any:
    if self.modulation and noise_mask is not None:
        return NotImplemented
    scale = gate = ff_scale = ff_gate = None
    if self.modulation:
        vectors = self.adaLN_modulation(adaln_input).unsqueeze(1).chunk(4, dim=2)
        scale, gate, ff_scale, ff_gate = vectors
        gate, ff_gate = gate.tanh(), ff_gate.tanh()
    branch, x = norm_modulate(call, DIFFUSERS_RMS, self.attention_norm1, x, None, scale, forks=True)
    branch = self.attention(branch, attention_mask=attn_mask, freqs_cis=freqs_cis)
    x = _branch_added(call, self.attention_norm2, x, branch, gate)
    branch, x = norm_modulate(call, DIFFUSERS_RMS, self.ffn_norm1, x, None, ff_scale, forks=True)
    return _branch_added(call, self.ffn_norm2, x, self.feed_forward(branch), ff_gate)


@layer(
    GENERIC,
    {"norm_q": HEADS, "norm_k": HEADS, **PROJECTIONS},
    processors=(f"{HOME}:ZSingleStreamAttnProcessor",),
)
def Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    **others: Any,
) -> Any:
    x, mask = hidden_states, attention_mask
    freqs = others.pop("freqs_cis", None)
    if others:
        return NotImplemented
    q, k, v = project_each(call, x, self.to_q, self.to_k, self.to_v)
    q, k = queries_and_keys(call, HEADS, self, q.shape[2] // self.heads, q, k, freqs)
    mask = mask[:, None, None] if mask is not None and mask.dim() == 2 else mask
    k = k if k.dtype == q.dtype else k.to(q.dtype)
    return project_out(call, self, attend(call, self, q, k, v, mask))


@layer(HOME, {"activation": replace(SILU, kind=None), **linears("w1", "w2", "w3")})
def FeedForward(self: Any, call: Call, x: Tensor) -> Any:
    return project_each(call, gated(call, SILU, None, self.w1, self.w3, x), self.w2)[0]
