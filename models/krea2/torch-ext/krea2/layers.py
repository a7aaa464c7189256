"""The layers. Each runs in place of the forward of diffusers' class of the same name.

Krea's norm has a float32 weight, and rounds before the modulation or the rotation that follows. No
op has that rounding point, so the norm is a launch of its own.
"""

import sys
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ._steps import (
    GATES,
    RMS,
    SILU,
    Call,
    Fusion,
    added,
    attend,
    deferred,
    for_the_caller,
    gated,
    layer,
    linears,
    project_each,
)
from ._steps.modulation import modulated
from ._steps.tensors import ARITHMETIC, PLAIN, why_not_op

HOME = "diffusers.models.transformers.transformer_krea2"
_ROTARY = "rotary"


class PairedTables(NamedTuple):
    """The tables of `Krea2RotaryPosEmbed`, in which both channels of a pair have the same entry."""

    cos: Tensor
    sin: Tensor


class _Norm:
    kind, fusions = None, RMS.fusions

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        op, weight = call.ops[RMS.op], owner.weight
        if owner.dim % op.COLUMNS or owner.dim > op.MAX_WIDTH:
            return f"its width is not a multiple of {op.COLUMNS} up to {op.MAX_WIDTH}"
        if type(weight) not in PLAIN or weight.dtype != torch.float32:
            return "its weight is not a plain float32 one, as loading with torch_dtype= leaves it"
        return why_not_op(call, RMS.op, x)


class _Rotation:
    kind, fusions = None, (Fusion(_ROTARY, (*ARITHMETIC, "neg")),)

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return why_not_op(call, _ROTARY, x)


_NORM = _Norm()


def _rotated(call: Call, q: Tensor, k: Tensor, tables: Any) -> list[Tensor]:
    """Rotates (B, S, heads, head size) in float32. The op reads one entry for each pair."""
    if type(tables) is PairedTables and not why_not_op(call, _ROTARY, q, k):
        cos, sin = tables
        fits = cos.dtype == torch.float32 and cos.shape == q.shape[1::2] and cos.device == q.device
        if fits and not why_not_op(call, _ROTARY, cos, sin):
            cos, sin = cos[:, None, ::2].contiguous(), sin[:, None, ::2].contiguous()
            both = call.ops[_ROTARY].rotate_qk(q, k, cos, sin, interleaved=True)
            return [each.to(q.dtype) for each in both]
    return [sys.modules[HOME].apply_rotary_emb(each, tables, sequence_dim=1) for each in (q, k)]


def _of_the_text(parent: nn.Module) -> str | None:
    """Looks at all of the parent's classes, since FSDP2 adds one."""
    is_text = any(kind.__name__ == "Krea2TextFusionBlock" for kind in type(parent).__mro__)
    return "it has no rotary embedding, and only the prompt's rows" if is_text else None


@layer(HOME, {})
def Krea2RotaryPosEmbed(self: Any, call: Call, ids: Tensor) -> Any:
    return PairedTables(*type(self).forward(self, ids))


@layer(HOME, {"": _NORM})
def Krea2RMSNorm(self: Any, call: Call, hidden_states: Tensor) -> Any:
    x, is_dense = hidden_states, hidden_states.is_contiguous()
    fits = x.shape[-1] == self.dim and (is_dense or x.dim() == 3)
    if not fits or _NORM.why_not(call, self, None, x):
        return NotImplemented
    options = {"eps": self.eps, "norm": RMS.formula, "round_once": True}
    rows = x.view(1, -1, self.dim) if is_dense else x
    out = call.ops[RMS.op].norm_modulate(rows, weight=self.weight + 1.0, **options)
    return out.view(x.shape) if is_dense else out


@layer(HOME, {"activation": replace(SILU, kind=None), **linears("gate", "up", "down")})
def Krea2SwiGLU(self: Any, call: Call, hidden_states: Tensor) -> Any:
    inner = gated(call, SILU, None, self.gate, self.up, hidden_states)
    return for_the_caller(call, {"module": self.down, "input": inner})[0]


@layer(
    HOME,
    {"rotation": _Rotation(), **linears("to_q", "to_k", "to_v", "to_gate", "to_out.0")},
    processors=(f"{HOME}:Krea2AttnProcessor",),
    no_gain=_of_the_text,
)
def Krea2Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    if others:
        return NotImplemented
    x, size = hidden_states, self.head_dim
    q, k, v, gate = project_each(call, x, self.to_q, self.to_k, self.to_v, self.to_gate)
    q = q.unflatten(-1, (self.num_heads, size))
    k, v = [each.unflatten(-1, (self.num_kv_heads, size)) for each in (k, v)]
    q, k = self.norm_q(q), self.norm_k(k)
    if image_rotary_emb is not None:
        q, k = _rotated(call, q, k, image_rotary_emb)
    if (group := self.num_heads // self.num_kv_heads) > 1:
        k, v = k.repeat_interleave(group, dim=2), v.repeat_interleave(group, dim=2)
    attended = attend(call, self, q, k, v.flatten(2), attention_mask)
    attended = attended * torch.sigmoid(gate)
    return for_the_caller(call, {"module": self.to_out[0], "input": attended})[0]


@layer(HOME, {"gates": GATES})
def Krea2TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    temb: Tensor,
    image_rotary_emb: Any,
    attention_mask: Tensor | None = None,
) -> Any:
    x, vectors = hidden_states, temb.unflatten(-1, (6, -1)) + self.scale_shift_table
    scale, shift, gate, ff_scale, ff_shift, ff_gate = vectors.unbind(-2)
    branch = modulated(self.norm1(x), shift, scale)
    options = {"attention_mask": attention_mask, "image_rotary_emb": image_rotary_emb}
    x = added(call, x, deferred(call, self.attn, branch, **options), gate)
    branch = modulated(self.norm2(x), ff_shift, ff_scale)
    return added(call, x, deferred(call, self.ff, branch), ff_gate)
