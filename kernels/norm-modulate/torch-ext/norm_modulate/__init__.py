"""A LayerNorm or an RMSNorm and its modulation: eager's bytes, in one launch."""

from . import _cpu, _gradients
from .functions import norm_modulate

_cpu.register()
_gradients.register()

COLUMNS = 8
MAX_WIDTH = 8192

__all__ = ["COLUMNS", "MAX_WIDTH", "norm_modulate"]
