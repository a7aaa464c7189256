"""The public function. Its arguments are checked in the binding."""

from torch import Tensor

from ._call import call
from ._checks import as_batch, refuse_autocast_norm
from ._ops import ops


def norm_modulate(
    x: Tensor, weight: Tensor, shift: Tensor, scale: Tensor, indices: Tensor, eps: float
) -> Tensor:
    """Returns `rms_norm(x, weight, eps) * (1 + scale[indices]) + shift[indices]`.

    Args:
        x: (..., S, H) in bfloat16, float16 or float32, with any strides. H is at most 8192.
        weight: (H,), of the same dtype.
        shift: (R, H), of the same dtype.
        scale: Like shift.
        indices: (S,) in int32 or int64, each in [0, R).
        eps: Added to the mean of the squares.
    """
    refuse_autocast_norm("norm_modulate", x)
    out: Tensor = call(ops.norm_modulate.default, (as_batch(x), weight, shift, scale, indices), eps)
    return out if x.dim() == 3 else out.view(x.shape)
