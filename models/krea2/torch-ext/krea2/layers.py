"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ._steps import (
    GATES,
    RMS,
    SILU,
    Call,
    added,
    attend,
    deferred,
    for_the_caller,
    gated,
    layer,
    linears,
    norm_modulate,
    project_each,
    queries_and_keys,
)
from ._steps.joint import heads_in_pairs
from ._steps.norms import FLOAT_RMS, NOT_FLOAT, Norm, Operands
from ._steps.tensors import PLAIN, repeated, why_not_op

HOME = "diffusers.models.transformers.transformer_krea2"


class _Norm(Norm):
    """`Krea2RMSNorm`, whose float32 weight is stored less one."""

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return super().why_not(call, owner, owner if module is None else module, x)

    def operands(self, call: Call, norm: Any, x: Tensor, width: int | None) -> Operands | str:
        if call.unskippable and norm in call.unskippable:
            return call.unskippable[norm]
        op, weight = call.ops[self.op], norm.weight
        if width not in (None, norm.dim) or norm.dim % op.COLUMNS or norm.dim > op.MAX_WIDTH:
            return f"its width is not a multiple of {op.COLUMNS} up to {op.MAX_WIDTH}"
        if type(weight) not in PLAIN or weight.dtype != torch.float32:
            return NOT_FLOAT
        if reason := why_not_op(call, self.op, x):
            return reason
        stored: Any = call.load_weights(norm, x)[0] if call.load_weights else weight
        return x, stored + 1.0, None


_NORM = _Norm(f"{HOME}:Krea2RMSNorm", FLOAT_RMS, RMS.kernels)
HEADS = heads_in_pairs(HOME, _NORM)


def _of_the_text(parent: nn.Module) -> str | None:
    """Looks at all of the parent's classes, since FSDP2 adds one."""
    is_text = any(kind.__name__ == "Krea2TextFusionBlock" for kind in type(parent).__mro__)
    return "it has no rotary embedding, and only the prompt's rows" if is_text else None


@layer(HOME, {"": replace(_NORM, kind=None)})
def Krea2RMSNorm(self: Any, call: Call, hidden_states: Tensor) -> Any:
    x, is_dense = hidden_states, hidden_states.is_contiguous()
    found = _NORM.operands(call, self, x, x.shape[-1])
    if isinstance(found, str) or not (is_dense or x.dim() == 3):
        return NotImplemented
    rows = x.view(1, -1, self.dim) if is_dense else x
    out = call.ops[_NORM.op].norm_modulate(rows, weight=found[1], eps=self.eps, norm=FLOAT_RMS)
    return out.view(x.shape) if is_dense else out


@layer(HOME, {"activation": replace(SILU, kind=None), **linears("gate", "up", "down")})
def Krea2SwiGLU(self: Any, call: Call, hidden_states: Tensor) -> Any:
    inner = gated(call, SILU, None, self.gate, self.up, hidden_states)
    return for_the_caller(call, {"module": self.down, "input": inner})[0]


@layer(
    HOME,
    {"norm_q": HEADS, "norm_k": HEADS, **linears("to_q", "to_k", "to_v", "to_gate", "to_out.0")},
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
    if image_rotary_emb is None:  # Each norm's own layer is then one launch too.
        q, k = self.norm_q(q.unflatten(-1, (-1, size))), self.norm_k(k.unflatten(-1, (-1, size)))
    else:
        q, k = queries_and_keys(call, HEADS, self, size, q, k, image_rotary_emb)
    if (group := self.num_heads // self.num_kv_heads) > 1:
        k, v = repeated(k, group), repeated(v.unflatten(-1, (-1, size)), group)
    attended = attend(call, self, q, k, v.flatten(2), attention_mask)
    attended = attended * torch.sigmoid(gate)
    return for_the_caller(call, {"module": self.to_out[0], "input": attended})[0]


@layer(HOME, {"norm1": _NORM, "norm2": _NORM, "gates": GATES})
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
    branch, x = norm_modulate(call, _NORM, self.norm1, x, shift, scale, forks=True)
    options = {"attention_mask": attention_mask, "image_rotary_emb": image_rotary_emb}
    x = added(call, x, deferred(call, self.attn, branch, **options), gate)
    branch, x = norm_modulate(call, _NORM, self.norm2, x, ff_shift, ff_scale, forks=True)
    return added(call, x, deferred(call, self.ff, branch), ff_gate)
