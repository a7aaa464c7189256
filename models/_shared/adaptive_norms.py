"""Layers for diffusers' adaptive norms, which several families use."""

from typing import Any

from torch import Tensor

from .interface import Call
from .layouts import TRANSPOSITION
from .loader import layer
from .modulation import gate_residual, norm_modulate
from .norms import LAYER

_HOME = "diffusers.models.normalization"


def after_attention(
    call: Call, norm: Any, feed_forward: Any, x: Tensor, attended: Tensor, *vectors: Tensor
) -> Any:
    """Runs the rest of one stream of a block. Vectors of (B, width) serve every row."""
    gate, shift, scale, last_gate = vectors
    if gate.dim() == 2:
        gate, last_gate = gate.unsqueeze(1), last_gate.unsqueeze(1)
        shift, scale = shift.unsqueeze(1), scale.unsqueeze(1)
    x = gate_residual(call, x, attended, gate)
    branch, x = norm_modulate(call, LAYER, norm, x, shift, scale, forks=True)
    return gate_residual(call, x, feed_forward(branch), last_gate)


@layer(_HOME, {"norm": LAYER})
def AdaLayerNormZero(
    self: Any,
    call: Call,
    x: Tensor,
    timestep: Any = None,
    class_labels: Any = None,
    hidden_dtype: Any = None,
    emb: Any = None,
) -> Any:
    if self.emb is not None:
        return NotImplemented
    shift, scale, *others = self.linear(self.silu(emb)).chunk(6, dim=1)
    return norm_modulate(call, LAYER, self.norm, x, shift.unsqueeze(1), scale.unsqueeze(1)), *others


@layer(_HOME, {"norm": LAYER})
def AdaLayerNormZeroSingle(self: Any, call: Call, x: Tensor, emb: Any = None) -> Any:
    shift, scale, gate = self.linear(self.silu(emb)).chunk(3, dim=1)
    return norm_modulate(call, LAYER, self.norm, x, shift.unsqueeze(1), scale.unsqueeze(1)), gate


@layer(_HOME, {"norm": LAYER, "layout": TRANSPOSITION})
def AdaLayerNormContinuous(self: Any, call: Call, x: Tensor, conditioning_embedding: Tensor) -> Any:
    scale, shift = self.linear(self.silu(conditioning_embedding).to(x.dtype)).chunk(2, dim=1)
    if x.stride(-1) != 1 and not call.unskippable:  # torch's norm would make this copy itself.
        x = TRANSPOSITION.to_rows(call, x)
    return norm_modulate(call, LAYER, self.norm, x, shift.unsqueeze(1), scale.unsqueeze(1))
