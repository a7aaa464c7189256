"""The public function. Its arguments are checked in the binding."""

import torch
from torch import Tensor

from ._call import call
from ._checks import refuse_autocast
from ._op import FORWARD


def norm_modulate(
    x: Tensor, weight: Tensor, shift: Tensor, scale: Tensor, indices: Tensor, eps: float
) -> Tensor:
    """Returns `rms_norm(x, weight, eps) * (1 + scale[indices]) + shift[indices]`.

    Args:
        x: (..., S, H) in bfloat16, float16 or float32. H is at most MAX_WIDTH.
        weight: (H,), of the same dtype.
        shift: (R, H), of the same dtype.
        scale: Like shift.
        indices: (S,) in int32 or int64, each in [0, R).
        eps: Added to the mean of the squares.
    """
    if torch.is_autocast_enabled():
        refuse_autocast("norm_modulate", "rms", x)
    out: Tensor = call(FORWARD, (x, weight, shift, scale, indices), eps)
    return out
