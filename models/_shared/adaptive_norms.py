"""Layers for diffusers' adaptive norms, which several families use."""

from typing import Any

from torch import Tensor

from .interface import Call
from .layouts import TRANSPOSITION
from .loader import layer
from .modulation import norm_modulate
from .norms import LAYER

_HOME = "diffusers.models.normalization"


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
