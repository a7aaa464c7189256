"""The public functions. Their tensors are checked in the binding."""

import torch
from torch import Tensor

from ._call import call
from ._checks import unknown_option
from ._op import ADD, NORM, add_formula, norm_formula
from ._trial import rounds_moments


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    *,
    activation: str | None = None,
    channels_last: bool = False,
) -> Tensor:
    """Returns `activation(F.group_norm(input, num_groups, weight, bias, eps))`.

    Args:
        input: (N, C, ...) in bfloat16, float16 or float32.
        weight: (C,) of the same dtype, as `bias` is.
        activation: "silu" or None.
        channels_last: Lay the result out so. Otherwise it has the strides of torch's.
    """
    if activation not in (None, "silu"):
        raise unknown_option("group_norm", "activation", str(activation), ("silu", "None"))
    tensors, options = (
        (input, weight, bias),
        (num_groups, eps, activation is not None, channels_last),
    )
    is_torchs = _needs_gradient(*tensors) or (input.is_cuda and torch.is_autocast_enabled())
    if is_torchs or isinstance(rounds := rounds_moments(input.device, input.dtype), str):
        return norm_formula(input, weight, bias, *options)
    out: Tensor = call(NORM, tensors, *options, rounds)
    return out


def add_bias(
    x: Tensor,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    residual_bias: Tensor | None = None,
    *,
    upsample: bool = False,
    channels_last: bool = False,
) -> Tensor:
    """Returns `(x + bias) + (residual + residual_bias)`, without the parts that are None.

    Args:
        x: (N, C, ...) in bfloat16, float16 or float32. `residual` is like it, in any layout.
        bias: (C,) of the same dtype, as `residual_bias` is.
        upsample: Repeat each pixel of (N, C, H, W) two by two times.
        channels_last: Lay the result out so. Otherwise it is contiguous.
    """
    tensors = x, bias, residual, residual_bias
    if _needs_gradient(*tensors) or (upsample and x.is_cuda and torch.is_autocast_enabled()):
        return add_formula(*tensors, upsample, channels_last)
    out: Tensor = call(ADD, tensors, upsample, channels_last)
    return out


def why_not_fused(device: torch.device | str, dtype: torch.dtype) -> str | None:
    """Says why `group_norm` would leave every such tensor on a GPU to torch."""
    rounds = rounds_moments(torch.device(device), dtype)
    return rounds if isinstance(rounds, str) else None


def _needs_gradient(*tensors: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(t is not None and t.requires_grad for t in tensors)
