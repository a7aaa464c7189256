"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

import sys
from typing import Any

from torch import Tensor, nn

from ._blocks import (
    LAYER,
    SILU,
    Vectors,
    attend,
    branch_off,
    clipped,
    gate_residual,
    project_out,
    queries_and_keys,
    run_stock,
    runs_stock,
)
from ._blocks.joint import flux_heads, heads_in_pairs, rejoined
from ._family import Plan, plan_of
from ._family.guards import against_skipping

HOME = "diffusers.models.transformers.transformer_flux2"
PROCESSOR, PARALLEL_PROCESSOR = (
    f"{HOME}:Flux2AttnProcessor",
    f"{HOME}:Flux2ParallelSelfAttnProcessor",
)
HEADS = heads_in_pairs(HOME)


def _vectors(modulation: Tensor, count: int) -> list[Vectors]:
    rows = modulation.unsqueeze(1) if modulation.dim() == 2 else modulation
    return [Vectors(values) for values in rows.chunk(count, dim=-1)]


def _after_attention(
    plan: Plan, norm: Any, feed_forward: Any, x: Tensor, attended: Tensor, vectors: list[Vectors]
) -> Any:
    gate, shift, scale, last_gate = vectors[2:]
    x = gate_residual(plan, x, attended, gate)
    branch, x = branch_off(plan, LAYER, norm, x, shift, scale)
    return gate_residual(plan, x, feed_forward(branch), last_gate)


class Flux2TransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        temb_mod_img: Tensor,
        temb_mod_txt: Tensor,
        image_rotary_emb: Any = None,
        joint_attention_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        plan, x, text = plan_of(self), hidden_states, encoder_hidden_states
        if plan.must_run_stock(self):
            others = temb_mod_img, temb_mod_txt, image_rotary_emb, joint_attention_kwargs
            return type(self).forward(self, x, text, *others)
        vectors, text_vectors = _vectors(temb_mod_img, 6), _vectors(temb_mod_txt, 6)
        branch, x = branch_off(plan, LAYER, self.norm1, x, *vectors[:2])
        text_branch, text = branch_off(plan, LAYER, self.norm1_context, text, *text_vectors[:2])
        branch, text_branch = self.attn(
            hidden_states=branch,
            encoder_hidden_states=text_branch,
            image_rotary_emb=image_rotary_emb,
            **(joint_attention_kwargs or {}),
        )
        x = _after_attention(plan, self.norm2, self.ff, x, branch, vectors)
        text = _after_attention(
            plan, self.norm2_context, self.ff_context, text, text_branch, text_vectors
        )
        return clipped(text), x


class Flux2SingleTransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None,
        temb_mod: Tensor,
        image_rotary_emb: Any = None,
        joint_attention_kwargs: dict[str, Any] | None = None,
        split_hidden_states: bool = False,
        text_seq_len: int | None = None,
    ) -> Any:
        plan, x, text = plan_of(self), hidden_states, encoder_hidden_states
        if plan.must_run_stock(self):
            others = image_rotary_emb, joint_attention_kwargs, split_hidden_states, text_seq_len
            return type(self).forward(self, x, text, temb_mod, *others)
        if text is not None:
            x, text_seq_len = rejoined(text, x), text.shape[1]
        shift, scale, gate = _vectors(temb_mod, 3)
        branch, x = branch_off(plan, LAYER, self.norm, x, shift, scale)
        branch = self.attn(
            hidden_states=branch,
            image_rotary_emb=image_rotary_emb,
            **(joint_attention_kwargs or {}),
        )
        x = clipped(gate_residual(plan, x, branch, gate))
        return (x[:, :text_seq_len], x[:, text_seq_len:]) if split_hidden_states else x


class Flux2Attention(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Any = None,
        **others: Any,
    ) -> Any:
        plan, x, text, rotary = (
            plan_of(self),
            hidden_states,
            encoder_hidden_states,
            image_rotary_emb,
        )
        if runs_stock(plan, self, PROCESSOR, others) or (text is None) != (
            self.added_kv_proj_dim is None
        ):
            return run_stock(self, x, text, attention_mask, rotary, **others)
        attended = attend(self, *flux_heads(plan, HEADS, self, x, text, rotary), attention_mask)
        if text is None:
            return project_out(self, attended)
        attended_text = self.to_add_out(attended[:, : text.shape[1]])
        return project_out(self, attended[:, text.shape[1] :]), attended_text


class Flux2ParallelSelfAttention(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Any = None,
        **others: Any,
    ) -> Any:
        plan, rotary = plan_of(self), image_rotary_emb
        if runs_stock(plan, self, PARALLEL_PROCESSOR, others) or against_swiglu(self.mlp_act_fn):
            return run_stock(self, hidden_states, attention_mask, rotary, **others)
        # Tensor parallelism leaves each rank the same share of every part.
        projected = self.to_qkv_mlp_proj(hidden_states)
        whole = 3 * self.inner_dim + self.mlp_hidden_dim * self.mlp_mult_factor
        width = projected.shape[-1] * self.inner_dim // whole
        half = (projected.shape[-1] - 3 * width) // 2
        q, k, v, gate, value = projected.split([width] * 3 + [half] * 2, dim=-1)
        q, k = queries_and_keys(plan, HEADS, self, self.head_dim, q, k, rotary)
        attended = attend(self, q, k, v, attention_mask)
        return self.to_out(SILU(plan, self.mlp_act_fn.gate_fn, gate, value, prefix=attended))


def against_swiglu(activation: Any) -> str | None:
    """The layers do this module's work without calling it."""
    reason = against_skipping(activation, sys.modules[HOME].Flux2SwiGLU)
    return reason and f"its activation must be called: {reason}"


class Flux2FeedForward(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, x: Tensor) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self) or against_swiglu(self.act_fn):
            return type(self).forward(self, x)
        gate, value = self.linear_in(x).chunk(2, dim=-1)
        return self.linear_out(SILU(plan, self.act_fn.gate_fn, gate, value))
