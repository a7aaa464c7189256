"""A LayerNorm or an RMSNorm and its modulation: eager's bytes, in one launch."""

from . import _cpu, _gradients
from .functions import norm_modulate

_cpu.register()
_gradients.register()

__all__ = ["norm_modulate"]
