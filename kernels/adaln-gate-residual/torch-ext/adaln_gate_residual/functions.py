"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._checks import as_batch
from ._ops import ops


def gate_residual(residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Tensor:
    """Returns `residual + gate.index_select(0, indices) * y`.

    Args:
        residual: (..., S, H) in bfloat16, float16 or float32, with any strides.
        y: Like residual.
        gate: (R, H), of the same dtype.
        indices: (S,) in int32 or int64, each in [0, R).
    """
    if residual.shape != y.shape:
        raise ValueError(
            f"gate_residual: residual has shape {tuple(residual.shape)}; "
            f"expected {tuple(y.shape)}, like y"
        )
    out: Tensor = call(ops.gate_residual.default, (as_batch(residual), as_batch(y), gate, indices))
    return out if y.dim() == 3 else out.view(y.shape)
