"""The four ops. A package has only those that its build.toml lists."""

from typing import Any

from .._family.dependencies import OPS

COLUMNS, MAX_WIDTH = 8, 8192
ARITHMETIC = ("add.Tensor", "mul.Tensor")


def function_of(op: str) -> Any:
    return getattr(OPS.get(op), op.replace("-", "_"), None)
