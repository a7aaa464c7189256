"""A SiLU or GELU, its product and a concatenation: eager's bytes, in one launch."""

from . import _cpu, _gradients
from .functions import gated_activation

_cpu.register()
_gradients.register()

COLUMNS = 8

__all__ = ["COLUMNS", "gated_activation"]
