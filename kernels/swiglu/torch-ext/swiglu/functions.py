"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._ops import ops


def swiglu(x: Tensor, *, gate_first: bool = False) -> Tensor:
    """Returns `value * silu(gate)`, for the two halves of the last axis.

    Args:
        x: (..., 2F) in bfloat16, float16 or float32, with any strides.
        gate_first: x is [gate, value], as serving engines pack it. diffusers packs [value, gate].
    """
    rows = x.flatten(0, -2) if x.dim() > 1 else x[None]
    out: Tensor = call(ops.swiglu.default, (rows,), gate_first)
    return out.view(*x.shape[:-1], out.shape[1])
