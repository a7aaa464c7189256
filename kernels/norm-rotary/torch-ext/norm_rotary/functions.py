"""The public function. Its tensors are checked in the binding."""

import torch
from torch import Tensor

from ._call import call
from ._checks import refuse_autocast, unknown_option
from ._op import FORWARD, NORMS, ROTATIONS


def norm_rotary(
    x: Tensor,
    weight: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    *,
    head_size: int,
    eps: float,
    norm: str = "rms",
    rotation: str = "pairs",
    then: tuple[Tensor, Tensor, Tensor | None, Tensor | None] | None = None,
    round_once: bool = False,
) -> Tensor:
    """Returns the queries or keys `x`, normalised and rotated, as (B, S, heads, head_size).

    Args:
        x: (B, S, heads * head_size) in bfloat16, float16 or float32, at most MAX_WIDTH wide.
        weight: As wide as x for a norm across heads, or (head_size,) for a norm of each head, whose
            size is then among the NORMED_HEADS of that norm.
        cos: float32, (S, E) or (B or 1, S, heads or 1, E), with E = head_size / 2. "pairs" also
            takes an entry for each channel, and needs that beside an axis of heads, which
            "complex" cannot have. With None, x is not rotated.
        sin: Like cos. The two get no gradient.
        head_size: One of HEAD_SIZES.
        eps: Added to the mean of the squares.
        norm: torch's "rms" norm, or "diffusers_rms" for diffusers' RMSNorm of each head.
            "float_rms" is torch's norm of each head of `x.float()`, with a float32 weight. It takes
            only the rotation of "pairs", by tables that all heads share.
        rotation: "pairs" turns neighbouring channels in real arithmetic, and "complex" as one
            complex product. "halves" turns each channel with that of the head's other half.
        then: The x, weight, cos and sin of more rows, which follow the first ones in the result.
        round_once: Do not round "float_rms" to the dtype of x before the rotation.
    """
    if then is not None and (isinstance(then, Tensor) or len(then) != 4):
        raise ValueError("norm_rotary: then is no tuple of four; expected (x, weight, cos, sin)")
    if norm not in NORMS:
        raise unknown_option("norm_rotary", "norm", norm, NORMS)
    if rotation not in ROTATIONS:
        raise unknown_option("norm_rotary", "rotation", rotation, ROTATIONS)
    if torch.is_autocast_enabled():
        refuse_autocast("norm_rotary", norm, x)
    tensors = x, weight, cos, sin, *(then or (None, None, None, None))
    options = head_size, NORMS.index(norm), ROTATIONS.index(rotation), eps, round_once
    out: Tensor = call(FORWARD, tensors, *options)
    return out
