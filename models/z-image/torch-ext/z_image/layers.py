"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

from typing import Any

import torch
from torch import Tensor, nn

from ._blocks import (
    DIFFUSERS_RMS,
    SILU,
    Heads,
    Method,
    Vectors,
    attend,
    branch_off,
    norm_modulate,
    project_out,
    queries_and_keys,
    run_stock,
    runs_stock,
)
from ._blocks.ops import as_dtype
from ._blocks.rotary import complex_tables
from ._family import Plan, plan_of

HOME = "diffusers.models.transformers.transformer_z_image"
PROCESSOR = f"{HOME}:ZSingleStreamAttnProcessor"
GATING = Method(HOME, "FeedForward", "_forward_silu_gating")


def _rotate(x: Tensor, freqs: Tensor) -> Tensor:
    pairs = torch.view_as_complex(x.float().unflatten(3, (-1, 2)))
    return torch.view_as_real(pairs * freqs.unsqueeze(2)).flatten(3).type_as(x)


HEADS = Heads(
    DIFFUSERS_RMS, across=False, rotation="complex", rotate=_rotate, tables=complex_tables
)


def _branch_added(plan: Plan, norm: Any, x: Tensor, branch: Tensor, gate: Vectors | None) -> Any:
    """`x + gate * norm(branch)`, which is a modulation with x for its shift."""
    return norm_modulate(plan, DIFFUSERS_RMS, norm, branch, Vectors(x), gate, add_one=False)


class ZImageTransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        x: Tensor,
        attn_mask: Tensor | None,
        freqs_cis: Tensor,
        adaln_input: Tensor | None = None,
        noise_mask: Tensor | None = None,
        adaln_noisy: Tensor | None = None,
        adaln_clean: Tensor | None = None,
    ) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self) or (self.modulation and noise_mask is not None):
            others = adaln_input, noise_mask, adaln_noisy, adaln_clean
            return type(self).forward(self, x, attn_mask, freqs_cis, *others)
        scale = gate = ff_scale = ff_gate = None
        if self.modulation:
            parts = self.adaLN_modulation(adaln_input).unsqueeze(1).chunk(4, dim=2)
            scale, ff_scale = Vectors(parts[0]), Vectors(parts[2])
            gate, ff_gate = Vectors(parts[1].tanh()), Vectors(parts[3].tanh())
        branch, x = branch_off(plan, DIFFUSERS_RMS, self.attention_norm1, x, None, scale)
        branch = self.attention(branch, attention_mask=attn_mask, freqs_cis=freqs_cis)
        x = _branch_added(plan, self.attention_norm2, x, branch, gate)
        branch, x = branch_off(plan, DIFFUSERS_RMS, self.ffn_norm1, x, None, ff_scale)
        return _branch_added(plan, self.ffn_norm2, x, self.feed_forward(branch), ff_gate)


class Attention(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **keywords: Any,
    ) -> Any:
        plan, x, mask, others = plan_of(self), hidden_states, attention_mask, dict(keywords)
        freqs = others.pop("freqs_cis", None)
        if runs_stock(plan, self, PROCESSOR, others):
            return run_stock(self, x, encoder_hidden_states, mask, **keywords)
        q, k, v = self.to_q(x), self.to_k(x), self.to_v(x)
        q, k = queries_and_keys(plan, HEADS, self, q.shape[2] // self.heads, q, k, freqs)
        mask = mask[:, None, None] if mask is not None and mask.dim() == 2 else mask
        return project_out(self, attend(self, q, as_dtype(k, q.dtype), v, mask))


class FeedForward(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, x: Tensor) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self) or GATING.against(self):
            return type(self).forward(self, x)
        return self.w2(SILU(plan, None, self.w1(x), self.w3(x)))
