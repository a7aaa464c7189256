"""The norm and rotary embedding of queries or keys: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import norm_rotary

COLUMNS: int = limit("COLUMNS")
HEAD_SIZES: tuple[int, ...] = tuple(limit("HEAD_SIZES"))
MAX_WIDTH: int = limit("MAX_WIDTH")
# By norm, the sizes of heads that may each have their own.
NORMED_HEADS = {
    "rms": HEAD_SIZES[-1:],
    "diffusers_rms": HEAD_SIZES[-2:],
    "float_rms": HEAD_SIZES[-1:],
}

__all__ = ["COLUMNS", "HEAD_SIZES", "MAX_WIDTH", "NORMED_HEADS", "norm_rotary"]
