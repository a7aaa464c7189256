"""A SiLU or GELU, its product and a concatenation: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import gated_activation

COLUMNS: int = limit("COLUMNS")

__all__ = ["COLUMNS", "gated_activation"]
