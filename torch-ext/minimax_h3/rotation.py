"""The norms and the partial rotation of H3's queries and keys, which one op does for both."""

import sys
from dataclasses import replace
from typing import Any

from torch import Tensor

from ._steps import RMS, Call
from ._steps.tensors import why_not_op
from .orders import Tables

HOME = "diffusers.models.transformers.transformer_minimax_h3"
_NORM = replace(RMS, op="qk-norm-rotary", limit="MAX_HEAD_SIZE")


class _QueriesAndKeys:
    kind, fusions = _NORM.kind, _NORM.fusions

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        found = _operands(call, owner, x, x)
        return found if isinstance(found, str) else None


QUERIES_AND_KEYS = _QueriesAndKeys()


def norm_rotate(call: Call, module: Any, q: Tensor, k: Tensor, tables: Tables | None) -> Any:
    """Takes q and k as (B, S, width), and returns them as (B, S, heads, head size)."""
    q, k = q.unflatten(-1, (-1, module.head_dim)), k.unflatten(-1, (-1, module.head_dim))
    if tables is None:
        return module.norm_q(q), module.norm_k(k)
    cos, sin = tables[0], tables[1]
    if not (cos.requires_grad or sin.requires_grad or why_not_op(call, _NORM.op, cos, sin)):
        found = _operands(call, module, q, k)
        if not isinstance(found, str):
            return call.ops[_NORM.op].qk_norm_rotary(*found, cos, sin, module.norm_q.eps)
    rotate = sys.modules[HOME]._apply_rotary_emb
    q, k = module.norm_q(q), module.norm_k(k)
    return rotate(q, cos, sin), rotate(k, cos, sin)


def _operands(call: Call, module: Any, q: Tensor, k: Tensor) -> tuple[Any, ...] | str:
    """Returns q, k and their weights, or why the two norms must both be called."""
    found = []
    for name, x in (("norm_q", q), ("norm_k", k)):
        each = _NORM.operands(call, getattr(module, name), x, module.head_dim)
        if isinstance(each, str) or each[1] is None:
            return f"{name}: {each if isinstance(each, str) else 'it has no weight'}"
        found.append(each)
    (q, q_weight, _), (k, k_weight, _) = found
    if module.norm_q.eps != module.norm_k.eps or q.dtype != k.dtype:
        return "norm_q and norm_k fuse only with one eps and one dtype"
    return q, k, q_weight, k_weight
