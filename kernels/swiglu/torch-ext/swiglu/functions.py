"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._op import FORWARD


def swiglu(x: Tensor, *, gate_first: bool = False) -> Tensor:
    """Returns `value * silu(gate)`, for the two halves of the last axis.

    Args:
        x: (..., 2F) in bfloat16, float16 or float32, with any strides.
        gate_first: x is [gate, value], as serving engines pack it. diffusers packs [value, gate].
    """
    out: Tensor = call(FORWARD, (x,), gate_first)
    return out
