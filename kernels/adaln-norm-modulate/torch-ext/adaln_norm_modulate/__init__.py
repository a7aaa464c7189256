"""RMSNorm and MiniMax-H3's AdaLN modulation with its lookups: eager's bytes, in one launch."""

from . import _fakes, _gradients
from .functions import norm_modulate

_fakes.register()
_gradients.register()

COLUMNS = 4
MAX_WIDTH = 8192

__all__ = ["COLUMNS", "MAX_WIDTH", "norm_modulate"]
