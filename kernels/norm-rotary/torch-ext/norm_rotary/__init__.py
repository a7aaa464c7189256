"""The norm and rotary embedding of queries or keys: eager's bytes, in one launch."""

from . import _cpu, _gradients
from .functions import norm_rotary

_cpu.register()
_gradients.register()

COLUMNS = 8
HEAD_SIZES = (16, 32, 64, 128)
MAX_WIDTH = 8192

__all__ = ["COLUMNS", "HEAD_SIZES", "MAX_WIDTH", "norm_rotary"]
