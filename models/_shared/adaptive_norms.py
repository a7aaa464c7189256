"""Layers for diffusers' adaptive norms, which several families use."""

from typing import Any

from torch import Tensor

from .interface import Call, Part
from .layouts import TRANSPOSITION
from .linears import Skipped
from .loader import layer
from .modulation import norm_modulate
from .norms import LAYER

_HOME = "diffusers.models.normalization"


def zero_norm_parts(*paths: str) -> dict[str, Part]:
    """Names what `zero_norms` skips of each `AdaLayerNormZero`."""
    shell: Part = Skipped(f"{_HOME}:AdaLayerNormZero")
    return dict.fromkeys(paths, shell) | {f"{path}.norm": LAYER for path in paths}


def zero_norms(
    call: Call, emb: Tensor, *streams: tuple[Any, Tensor], is_own: bool = False
) -> list[Any]:
    """Returns what each such module does for its input, with no call where nothing is around it.

    With `is_own`, the `Call` is that of the module's own layer.
    """
    found, may_skip = [], is_own or not (call.unskippable or call.load_weights)
    for module, x in streams:
        if not may_skip or module.emb is not None:
            found.append(module(x, emb=emb))
            continue
        shift, scale, *others = module.linear(module.silu(emb)).chunk(6, dim=1)
        vectors = shift.unsqueeze(1), scale.unsqueeze(1)
        found.append((norm_modulate(call, LAYER, module.norm, x, *vectors), *others))
    return found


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
    return zero_norms(call, emb, (self, x), is_own=True)[0]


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
