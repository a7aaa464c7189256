"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._op import FORWARD


def gate_residual(residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Tensor:
    """Returns `residual + gate.index_select(0, indices) * y`.

    Args:
        residual: (..., S, H) in bfloat16, float16 or float32, with any strides.
        y: Like residual.
        gate: (R, H), of the same dtype.
        indices: (S,) in int32 or int64, each in [0, R).
    """
    out: Tensor = call(FORWARD, (residual, y, gate, indices))
    return out
