"""A gated residual connection: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import gate_residual

COLUMNS: int = limit("COLUMNS")

__all__ = ["COLUMNS", "gate_residual"]
