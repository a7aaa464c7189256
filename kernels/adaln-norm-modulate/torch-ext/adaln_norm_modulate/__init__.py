"""RMSNorm and MiniMax-H3's AdaLN modulation with its lookups: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import norm_modulate

COLUMNS: int = limit("COLUMNS")
MAX_WIDTH: int = limit("MAX_WIDTH")

__all__ = ["COLUMNS", "MAX_WIDTH", "norm_modulate"]
