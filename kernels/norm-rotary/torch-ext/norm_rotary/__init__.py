"""The norm and rotary embedding of queries or keys: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import norm_rotary

COLUMNS: int = limit("COLUMNS")
HEAD_SIZES: tuple[int, ...] = tuple(limit("HEAD_SIZES"))
MAX_WIDTH: int = limit("MAX_WIDTH")

__all__ = ["COLUMNS", "HEAD_SIZES", "MAX_WIDTH", "norm_rotary"]
