"""The public function. Its arguments are checked in the binding."""

import torch
from torch import Tensor

from ._call import call
from ._checks import refuse_autocast
from ._op import FORWARD


def qk_norm_rotary(
    q: Tensor, k: Tensor, q_weight: Tensor, k_weight: Tensor, cos: Tensor, sin: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Returns new, contiguous q and k: each head normalised, and its first channels rotated.

    Args:
        q: (B, S, heads, D) in bfloat16, float16 or float32. D is at most MAX_HEAD_SIZE.
        k: Like q. The number of heads may differ.
        q_weight: (D,), of the same dtype.
        k_weight: Like q_weight.
        cos: (S, R), a column for each rotated channel. Channel i pairs with i + R / 2. It is
            rounded to q's dtype first, and takes no gradient.
        sin: Like cos.
        eps: Added to the mean of the squares.
    """
    if torch.is_autocast_enabled():
        refuse_autocast("qk_norm_rotary", "rms", q)
    if not (cos.is_floating_point() and sin.is_floating_point()):
        raise ValueError(
            f"qk_norm_rotary: the tables are {cos.dtype} and {sin.dtype}; expected real floats"
        )
    if torch.is_grad_enabled() and (cos.requires_grad or sin.requires_grad):
        raise ValueError("qk_norm_rotary: cos or sin requires a gradient, which it does not make")
    tensors = (q, k, q_weight, k_weight, cos.float(), sin.float())
    rotated: tuple[Tensor, Tensor] = call(FORWARD, tensors, eps)
    return rotated
