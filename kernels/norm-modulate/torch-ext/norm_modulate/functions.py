"""The public function. Its tensors are checked in the binding."""

from typing import Any

import torch
from torch import Tensor

from ._checks import refuse_autocast_norm
from ._gradients import NormModulateBesideResidual
from ._kernels import code_of, run, trains_eagerly
from ._ops import ops

NORMS = ("layer", "rms", "diffusers_rms")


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
        x: (B, S, H) in bfloat16, float16 or float32. H is a multiple of 8, up to 8192.
        shift: (B, 1, H), or (B, S, H) for a vector per row, in the dtype of x.
        scale: Likewise.
        eps: Added to the variance, or to the mean of the squares.
        norm: torch's "layer" norm, torch's "rms" norm, or "diffusers_rms" for diffusers' RMSNorm.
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
    if not round_once and torch.is_autocast_enabled():
        _refuse_autocast(norm, x)
    tensors = x, weight, bias, shift, scale, shift_table, scale_table, choice
    options = code_of("norm_modulate", "norm", norm, NORMS), eps, add_one, round_once
    if return_residual and trains_eagerly((x,)):
        return NormModulateBesideResidual.apply(*tensors, *options)
    out = run(ops.norm_modulate.default, tensors, *options)
    return (out, x) if return_residual else out


def _refuse_autocast(norm: str, x: Tensor) -> None:
    if norm == "rms":
        refuse_autocast_norm("norm_modulate", x)
    elif norm == "layer" and x.is_cuda and x.element_size() < 4:
        raise ValueError(
            "norm_modulate: under CUDA autocast torch computes LayerNorm and what follows in "
            "float32; pass float32 tensors, or call it outside autocast"
        )
