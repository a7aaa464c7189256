"""The public function. Its tensors are checked in the binding."""

from typing import Any

import torch
from torch import Tensor

from ._call import call
from ._checks import refuse_autocast, unknown_option
from ._op import FORWARD, NORMS, NormModulateBesideResidual
from ._torch import any_requires_grad, in_forward_mode, in_functorch_transform


def norm_modulate(
    x: Tensor,
    shift: Tensor | None = None,
    scale: Tensor | None = None,
    *,
    eps: float,
    norm: str = "layer",
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    shift_table: Tensor | None = None,
    scale_table: Tensor | None = None,
    choice: Tensor | None = None,
    add_one: bool = True,
    round_once: bool = False,
    return_residual: bool = False,
) -> Any:
    """Returns `norm(x) * (1 + scale) + shift`, without the parts that are None.

    Args:
        x: (B, S, H) in bfloat16, float16 or float32. H is a multiple of COLUMNS, up to MAX_WIDTH.
        shift: (B, 1, H), or (B, S, H) for a vector per row, in the dtype of x.
        scale: Likewise.
        eps: Added to the variance, or to the mean of the squares.
        norm: torch's "layer" norm, torch's "rms" norm, or "diffusers_rms" for diffusers' RMSNorm.
            "float_rms" is torch's norm of `x.float()` with a float32 weight, rounded to the dtype
            of x. It takes no tables.
        weight: The norm's, (H,).
        bias: The layer norm's, (H,).
        shift_table: (H,), which is added to shift first.
        scale_table: (H,), which is added to scale first.
        choice: (B, S) or (1, S) of bool. shift and scale are then (B, 2, H), and a row takes the
            second vector where this is true.
        add_one: With False, multiply by `scale` in place of `1 + scale`.
        round_once: Compute as on `x.float()`, and round only the result to the dtype of x. The
            weight, the bias and the tables are then float32; otherwise they are like x.
        return_residual: Return the result and x. Use that x for the residual connection, and the
            backward adds its two gradients with no further launch or rounding.
    """
    if norm not in NORMS:
        raise unknown_option("norm_modulate", "norm", norm, NORMS)
    if not round_once and torch.is_autocast_enabled():
        refuse_autocast("norm_modulate", norm, x)
    tensors = x, weight, bias, shift, scale, shift_table, scale_table, choice
    options = NORMS.index(norm), eps, add_one, round_once
    if return_residual and torch.is_grad_enabled() and _trains_eagerly(x):
        return NormModulateBesideResidual.apply(*tensors, *options)
    out = call(FORWARD, tensors, *options)
    return (out, x) if return_residual else out


def _trains_eagerly(x: Tensor) -> bool:
    """Whether x requires a gradient, with no compiler or transform around the call."""
    if torch.compiler.is_compiling() or not any_requires_grad(x):
        return False
    return not (in_functorch_transform() or in_forward_mode())
