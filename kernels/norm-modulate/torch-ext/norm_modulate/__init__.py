"""A LayerNorm or an RMSNorm and its modulation: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import norm_modulate

COLUMNS: int = limit("COLUMNS")
MAX_WIDTH: int = limit("MAX_WIDTH")

__all__ = ["COLUMNS", "MAX_WIDTH", "norm_modulate"]
