"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from . import _kernels, attention, obstacles
from .obstacles import MAX_HEAD_SIZE, MAX_WIDTH

Rotary = tuple[Tensor, Tensor]


def _rows(table: Tensor, indices: Tensor) -> Any:
    """For the unfused code: index_select's bytes, with a gradient that repeats."""
    # Tensor parallelism's subclass stands for a plain tensor that is still on its way.
    if obstacles.in_tensors(table) and type(table).__name__ != "AsyncCollectiveTensor":
        return table[indices]  # On CUDA its gradient sorts, where index_select's has atomics.
    return _kernels.row_gather(table, indices)


def _norm_modulate(norm: Any, x: Tensor, shift: Tensor, scale: Tensor, indices: Tensor) -> Any:
    if obstacles.in_normalising(norm, x, MAX_WIDTH, shift, scale):
        return norm(x) * (1.0 + _rows(scale, indices)) + _rows(shift, indices)
    return _kernels.norm_modulate(x, norm.weight, shift, scale, indices, norm.eps)


def _gate_residual(residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Any:
    if obstacles.in_tensors(residual, y, gate) or residual.shape != y.shape:
        return residual + _rows(gate, indices) * y
    return _kernels.gate_residual(residual, y, gate, indices)


def _norm_rotate(module: Any, q: Tensor, k: Tensor, rotary: Rotary | None) -> Any:
    norm_q, norm_k = module.norm_q, module.norm_k
    if rotary is None:
        return norm_q(q), norm_k(k)
    cos, sin = rotary
    if (
        obstacles.in_normalising(norm_q, q, MAX_HEAD_SIZE, k)
        or obstacles.in_normalising(norm_k, k, MAX_HEAD_SIZE)
        or obstacles.in_tensors(cos, sin)
        or norm_q.eps != norm_k.eps
        or cos.requires_grad
        or sin.requires_grad
    ):
        rotate = sys.modules[obstacles.DIFFUSERS_MODULE]._apply_rotary_emb
        q, k = norm_q(q), norm_k(k)
        return rotate(q, cos, sin), rotate(k, cos, sin)
    return _kernels.qk_norm_rotary(q, k, norm_q.weight, norm_k.weight, cos, sin, norm_q.eps)


def _dtype_of(linear: nn.Module) -> torch.dtype:
    dtype: torch.dtype = sys.modules[obstacles.DIFFUSERS_MODULE].get_parameter_dtype(linear)
    return dtype


class MiniMaxH3TransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        temb: Tensor,
        adaln_indices: Tensor,
        rotary_emb: Rotary,
        attention_mask: Tensor | None = None,
    ) -> Any:
        shift, scale, gate, ff_shift, ff_scale, ff_gate = self.adaln_proj(temb)
        branch = _norm_modulate(self.norm1, hidden_states, shift, scale, adaln_indices)
        branch = self.attn(branch, rotary_emb, attention_mask)
        hidden_states = _gate_residual(hidden_states, branch, gate, adaln_indices)
        branch = _norm_modulate(self.norm2, hidden_states, ff_shift, ff_scale, adaln_indices)
        return _gate_residual(hidden_states, self.ff(branch), ff_gate, adaln_indices)


class MiniMaxH3Attention(nn.Module):
    """It does the stock processor's work, with that live processor's backend and parallelism,
    unless the module has been given an `attention.Attention`."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        rotary_emb: Rotary | None = None,
        attention_mask: Tensor | None = None,
    ) -> Any:
        ours = getattr(self, attention.ATTRIBUTE, None)
        if ours is not None:
            ours.require(self, attention_mask)
        elif obstacles.in_processor(self):
            return self.processor(self, hidden_states, rotary_emb, attention_mask)
        if self.fused_projections:
            q, k, v = self.to_qkv(hidden_states).chunk(3, dim=-1)
        else:
            q, k, v = self.to_q(hidden_states), self.to_k(hidden_states), self.to_v(hidden_states)
        q, k, v = [x.unflatten(-1, (-1, self.head_dim)) for x in (q, k, v)]
        q, k = _norm_rotate(self, q, k, rotary_emb)
        if ours is not None:
            attended = ours(q, k, v)
        else:
            attended = sys.modules[obstacles.DIFFUSERS_MODULE].dispatch_attention_fn(
                q,
                k,
                v,
                attn_mask=attention_mask,
                backend=self.processor._attention_backend,
                parallel_config=self.processor._parallel_config,
            )
        projection, dropout = self.to_out[0], self.to_out[1]
        return dropout(projection(attended.flatten(2, 3).type_as(q)))


class MiniMaxH3AdaLayerNormOut(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, hidden_states: Tensor, temb: Tensor, timestep_indices: Tensor) -> Any:
        table = self.linear(nn.functional.silu(temb).to(_dtype_of(self.linear)))
        shift, scale = table.chunk(2, dim=-1)
        return _norm_modulate(self.norm, hidden_states, shift, scale, timestep_indices)


class SwiGLU(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, hidden_states: Tensor) -> Any:
        projected = self.proj(hidden_states)
        if obstacles.in_skipping(self.activation, nn.SiLU) or obstacles.in_tensors(projected):
            value, gate = projected.chunk(2, dim=-1)
            return value * self.activation(gate)
        return _kernels.swiglu(projected)


class Timesteps(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, timesteps: Tensor) -> Any:
        if timesteps.device.type not in ("cpu", "cuda"):
            return type(self).forward(self, timesteps)
        options = self.flip_sin_to_cos, self.downscale_freq_shift, self.scale
        return _kernels.timestep_sinusoid(timesteps, self.num_channels, *options)
