"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

import sys
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._steps import GATES, RMS, SILU, Call, attend, gate_residual, layer, norm_modulate
from ._steps.decoders.videos import OP as CHANNEL_NORM
from ._steps.tensors import why_not_op
from .encoding import ENCODER, HOME, OP, encode

HEAD_NORM = replace(RMS, op="qk-norm-rotary", limit="MAX_HEAD_SIZE")


class _OfFloats:
    """A norm whose input is widened first, as a part of a layer."""

    kind, fusions = RMS.kind, RMS.fusions

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return RMS.why_not(call, owner, module, x.float())


NORM = _OfFloats()
Tables = tuple[Tensor, Tensor]


def _added(call: Call, x: Tensor, branch: Tensor, scale: Tensor) -> Any:
    """Returns `x + branch * scale`, which a float32 scale makes float32."""
    if scale.dtype == torch.float32:
        x, branch = x.float(), branch.float()
    return gate_residual(call, x, branch, scale.view(1, 1, -1))


# cuBLAS is faster than the linear op at these sizes, so the Linears are called.
@layer(HOME, {"norm1": NORM, "norm2": NORM, "scales": GATES}, calls=("get_parameter_dtype",))
def MiniMaxH3VideoTransformerBlock(
    self: Any, call: Call, hidden_states: Tensor, rotary_emb: Tables | None = None
) -> Any:
    if torch.is_grad_enabled() or torch.is_autocast_enabled(hidden_states.device.type):
        return NotImplemented
    x, dtype = hidden_states, sys.modules[HOME].get_parameter_dtype(self.attn.to_q)
    branch = norm_modulate(call, RMS, self.norm1, x.float()).to(dtype)
    x = _added(call, x, self.attn(branch, rotary_emb), self.scale1)
    branch = norm_modulate(call, RMS, self.norm2, x.float()).to(dtype)
    return _added(call, x, self.ff(branch), self.scale2)


@layer(
    HOME,
    {"norm_q": HEAD_NORM, "norm_k": HEAD_NORM},
    processors=(f"{HOME}:MiniMaxH3VideoAttnProcessor",),
)
def MiniMaxH3VideoAttention(
    self: Any, call: Call, hidden_states: Tensor, rotary_emb: Tables | None = None
) -> Any:
    x, norms = hidden_states, (self.norm_q, self.norm_k)
    if rotary_emb is None or torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type):
        return NotImplemented
    for norm in norms:
        found = HEAD_NORM.operands(call, norm, x, self.dim_head)
        if isinstance(found, str) or found[1] is not None or norm.eps != self.norm_q.eps:
            return NotImplemented
    if why_not_op(call, HEAD_NORM.op, *rotary_emb) or rotary_emb[0].dim() != 4:
        return NotImplemented
    q, k, v = self.to_q(x), self.to_k(x), self.to_v(x)
    # Each sample has tables of its own, so the batch is one long sequence for the op.
    shape, ones = (1, -1, self.heads, self.dim_head), q.new_ones(self.dim_head)
    tables = (each.expand(*x.shape[:2], 1, -1).flatten(0, 2) for each in rotary_emb)
    operands = q.reshape(shape), k.reshape(shape), ones, ones, *tables, self.norm_q.eps
    q, k = (
        each.view(len(x), *shape[1:]) for each in call.ops[HEAD_NORM.op].qk_norm_rotary(*operands)
    )
    return self.to_out[0](attend(call, self, q, k, v, None))


@layer("diffusers.models.activations", {"activation": SILU})
def SwiGLU(self: Any, call: Call, hidden_states: Tensor) -> Any:
    if torch.is_grad_enabled():
        return NotImplemented
    value, gate = self.proj(hidden_states).chunk(2, dim=-1)
    return SILU(call, self.activation, gate, value)


@layer(HOME, ENCODER.parts)
def MiniMaxH3VideoEncoder3d(self: Any, call: Call, hidden_states: Tensor) -> Any:
    x = hidden_states
    if not ENCODER.runs(call, self, x) or x.dim() != 5 or why_not_op(call, CHANNEL_NORM, x):
        return NotImplemented
    return (
        NotImplemented if call.ops[OP].why_not_fused(x.device, x.dtype) else encode(call, self, x)
    )
