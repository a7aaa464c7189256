"""RMSNorm and MiniMax-H3's rotary embedding of q and k: eager's bytes, in one launch."""

from ._kernels import limit
from .functions import qk_norm_rotary

COLUMNS: int = limit("COLUMNS")
MAX_HEAD_SIZE: int = limit("MAX_HEAD_SIZE")

__all__ = ["COLUMNS", "MAX_HEAD_SIZE", "qk_norm_rotary"]
