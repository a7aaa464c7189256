"""The norm and rotation of queries and keys. Between the two, stock casts to the values' dtype."""

import sys
from typing import Any

import torch
from torch import Tensor

from ._steps import DIFFUSERS_RMS, Call, Heads, norm_rotate
from ._steps.rotary import Angles, complex_tables

HOME = "diffusers.models.transformers.transformer_qwenimage21"


def _may_change_dtype(call: Call, norm: Any, x: Tensor) -> bool:
    """Tells whether the norm may return another dtype than x has, so that the cast matters."""
    if call.unskippable and norm in call.unskippable:
        return True
    return norm.weight is not None and norm.weight.dtype != x.dtype


class _HeadsWithACast(Heads):
    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        reason = super().why_not(call, owner, module, x)
        if reason is None and _may_change_dtype(call, module, x):
            return f"its weight is {module.weight.dtype}, beside activations in {x.dtype}"
        return reason


def _rotate(x: Tensor, freqs: Tensor) -> Any:
    return sys.modules[HOME].apply_rotary_emb_qwen(x, freqs, use_real=False)


HEADS = _HeadsWithACast(
    DIFFUSERS_RMS, across=False, rotation="complex", rotate=_rotate, tables=complex_tables
)


def normed_and_rotated(
    call: Call, size: int, norm: Any, x: Tensor, angles: Angles, dtype: torch.dtype
) -> Any:
    """Takes (B, S, width), and returns (B, S, heads, size) in `dtype`."""
    if x.dtype != dtype or _may_change_dtype(call, norm, x):
        return HEADS.rotated(norm(x.unflatten(-1, (-1, size))).to(dtype), angles)
    return norm_rotate(call, HEADS, size, (norm, x, angles))
