"""The ops in torch's own ops, which the CPU and autograd always run."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._call import register_fake
from ._maps import summed
from ._ops import ops
from ._torch import CPU_KEYS

NORM, ADD = ops.group_norm.default, ops.add_bias.default


def norm_formula(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    groups: int,
    eps: float,
    silu: bool,
    channels_last: bool,
    rounds_moments: bool = False,
) -> Tensor:
    out = functional.group_norm(x, groups, weight, bias, eps)
    out = functional.silu(out) if silu else out
    return out.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else out


def add_formula(
    x: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    residual_bias: Tensor | None,
    upsample: bool,
    channels_last: bool,
) -> Tensor:
    out = summed(x, bias, residual, residual_bias)
    out = functional.interpolate(out, scale_factor=2.0) if upsample else out
    axis = -1 if channels_last else 1
    return out.movedim(1, axis).clone(memory_format=torch.contiguous_format).movedim(axis, 1)


def _checked(check: Any, formula: Callable[..., Tensor], *arguments: object) -> Tensor:
    check.redispatch(CPU_KEYS, *arguments)
    return formula(*arguments)


def _register(name: str, formula: Callable[..., Tensor]) -> None:
    op, unfused, check = (getattr(ops, name + end).default for end in ("", "_unfused", "_check"))
    torch.library.register_kernel(op, "cpu", partial(_checked, check, formula))
    torch.library.register_kernel(unfused, None, formula)
    register_fake(op, formula)


_register("group_norm", norm_formula)
_register("add_bias", add_formula)
