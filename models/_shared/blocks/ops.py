"""The four ops. A package has only those that its build.toml lists."""

from typing import Any

import torch
from torch import Tensor

from .._family.dependencies import OPS

COLUMNS, MAX_WIDTH = 8, 8192
ARITHMETIC = ("add.Tensor", "mul.Tensor")


def function_of(op: str) -> Any:
    return getattr(OPS.get(op), op.replace("-", "_"), None)


def as_dtype(x: Tensor, dtype: torch.dtype) -> Tensor:
    """`x.to(dtype)` takes ten times as long to find that it has nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)
