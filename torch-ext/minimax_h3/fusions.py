"""Each fusion: its op, and the one function that gives the reason against it."""

from typing import Any

from torch import Tensor
from torch.nn.modules.activation import SiLU

from ._family import Fusion, Plan
from ._family.guards import against_skipping, against_tensors
from .norms import against_rms_norm, norms_widen

_NORM, _ARITHMETIC = ("rms_norm", "_fused_rms_norm"), ("add.Tensor", "mul.Tensor")

NORM_MODULATE = Fusion("adaln-norm-modulate", *_NORM, *_ARITHMETIC)
GATE_RESIDUAL = Fusion("adaln-gate-residual", *_ARITHMETIC)
NORM_ROTATE = Fusion("qk-norm-rotary", *_NORM, *_ARITHMETIC)
SWIGLU = Fusion("swiglu", "silu", "mul.Tensor")

_MAX_WIDTH, _MAX_HEAD_SIZE = 8192, 512


def against_norm_modulate(plan: Plan, norm: Any, x: Tensor, *tables: Tensor) -> str | None:
    return plan.against(NORM_MODULATE, x) or against_rms_norm(norm, _MAX_WIDTH, x, *tables)


def against_gate_residual(plan: Plan, residual: Tensor, y: Tensor, gate: Tensor) -> str | None:
    if residual.shape != y.shape:
        return "the residual has another shape"
    if residual.dtype != y.dtype and norms_widen(y):
        return "autocast keeps the residual in float32"
    return plan.against(GATE_RESIDUAL, y) or against_tensors(residual, y, gate)


def against_norm_rotate(
    plan: Plan, attention: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor
) -> str | None:
    """The two norms fuse only together."""
    norm_q, norm_k = attention.norm_q, attention.norm_k
    if reason := plan.against(NORM_ROTATE, q) or against_tensors(cos, sin):
        return reason
    if reason := against_rms_norm(norm_q, _MAX_HEAD_SIZE, q, k):
        return f"norm_q: {reason}"
    if reason := against_rms_norm(norm_k, _MAX_HEAD_SIZE, k):
        return f"norm_k: {reason}"
    if cos.requires_grad or sin.requires_grad:
        return "the rotary tables need a gradient"
    return None if norm_q.eps == norm_k.eps else "norm_q and norm_k fuse only with one eps"


def against_swiglu(plan: Plan, activation: Any, x: Tensor) -> str | None:
    return plan.against(SWIGLU, x) or against_skipping(activation, SiLU) or against_tensors(x)
