"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from . import fusions
from ._family import Plan, plan_of
from ._family.attention import attend
from ._family.dependencies import OPS
from ._family.guards import against_processor
from ._family.timesteps import Timesteps as Timesteps
from .norms import as_norms_take, weight_of
from .orders import Tables, directed

H3 = "diffusers.models.transformers.transformer_minimax_h3"
PROCESSOR = f"{H3}:MiniMaxH3AttnProcessor"

gate_residual = OPS[fusions.GATE_RESIDUAL.op].gate_residual
norm_modulate = OPS[fusions.NORM_MODULATE.op].norm_modulate
qk_norm_rotary = OPS[fusions.NORM_ROTATE.op].qk_norm_rotary
swiglu = OPS[fusions.SWIGLU.op].swiglu


def _norm_modulate(
    plan: Plan, norm: Any, x: Tensor, shift: Tensor, scale: Tensor, indices: Tensor
) -> Any:
    taken, tables = as_norms_take(x), (shift, scale)
    if taken.dtype == torch.float32 and scale.element_size() < 4:
        tables = shift.float(), (1.0 + scale).float() - 1.0  # Stock rounds that sum to a half type.
    if fusions.against_norm_modulate(plan, norm, taken, *tables):
        return norm(x) * (1.0 + plan.rows(scale, indices)) + plan.rows(shift, indices)
    return norm_modulate(taken, weight_of(norm, x), *tables, indices, norm.eps)


def _gate_residual(plan: Plan, residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Any:
    if fusions.against_gate_residual(plan, residual, y, gate):
        return residual + plan.rows(gate, indices) * y
    return gate_residual(residual, y, gate, indices)


def _norm_rotate(plan: Plan, module: Any, q: Tensor, k: Tensor, rotary: Tables | None) -> Any:
    norm_q, norm_k = module.norm_q, module.norm_k
    if rotary is None:
        return norm_q(q), norm_k(k)
    cos, sin, taken = rotary[0], rotary[1], (as_norms_take(q), as_norms_take(k))
    if fusions.against_norm_rotate(plan, module, *taken, cos, sin):
        rotate = sys.modules[H3]._apply_rotary_emb
        q, k = norm_q(q), norm_k(k)
        return rotate(q, cos, sin), rotate(k, cos, sin)
    weights = weight_of(norm_q, q), weight_of(norm_k, k)
    return qk_norm_rotary(*taken, *weights, cos, sin, norm_q.eps)


class MiniMaxH3TransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        temb: Tensor,
        adaln_indices: Tensor,
        rotary_emb: Tables,
        attention_mask: Tensor | None = None,
    ) -> Any:
        plan, x, rows = plan_of(self), hidden_states, adaln_indices
        if plan.must_run_stock(self):
            return type(self).forward(self, x, temb, rows, rotary_emb, attention_mask)
        shift, scale, gate, ff_shift, ff_scale, ff_gate = self.adaln_proj(temb)
        branch = _norm_modulate(plan, self.norm1, x, shift, scale, rows)
        branch = self.attn(branch, rotary_emb, attention_mask)
        x = _gate_residual(plan, x, branch, gate, rows)
        branch = _norm_modulate(plan, self.norm2, x, ff_shift, ff_scale, rows)
        return _gate_residual(plan, x, self.ff(branch), ff_gate, rows)


class MiniMaxH3Attention(nn.Module):
    """It does the stock processor's work, with that live processor's backend and parallelism."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        rotary_emb: Tables | None = None,
        attention_mask: Tensor | None = None,
    ) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self) or against_processor(self, PROCESSOR):
            return type(self).forward(self, hidden_states, rotary_emb, attention_mask)
        if self.fused_projections:
            q, k, v = self.to_qkv(hidden_states).chunk(3, dim=-1)
        else:
            q, k, v = self.to_q(hidden_states), self.to_k(hidden_states), self.to_v(hidden_states)
        q, k, v = [x.unflatten(-1, (-1, self.head_dim)) for x in (q, k, v)]
        q, k = _norm_rotate(plan, self, q, k, rotary_emb)
        attended = attend(plan, self, q, k, v, attention_mask, None, directed(plan, rotary_emb))
        projection, dropout = self.to_out[0], self.to_out[1]
        return dropout(projection(attended.flatten(2, 3).type_as(q)))


class MiniMaxH3AdaLayerNormOut(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, hidden_states: Tensor, temb: Tensor, timestep_indices: Tensor) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self):
            return type(self).forward(self, hidden_states, temb, timestep_indices)
        dtype = sys.modules[H3].get_parameter_dtype(self.linear)
        shift, scale = self.linear(nn.functional.silu(temb).to(dtype)).chunk(2, dim=-1)
        return _norm_modulate(plan, self.norm, hidden_states, shift, scale, timestep_indices)


class SwiGLU(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, hidden_states: Tensor) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self):
            return type(self).forward(self, hidden_states)
        projected = self.proj(hidden_states)
        if fusions.against_swiglu(plan, self.activation, projected):
            value, gate = projected.chunk(2, dim=-1)
            return value * self.activation(gate)
        return swiglu(projected)
