"""The norm and rotary embedding of queries or keys: eager's bytes, in one launch."""

from . import _cpu, _gradients
from .functions import norm_rotary

_cpu.register()
_gradients.register()

__all__ = ["norm_rotary"]
