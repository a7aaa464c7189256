"""A gated residual connection: eager's bytes, in one launch."""

from . import _cpu, _gradients
from .functions import gate_residual

_cpu.register()
_gradients.register()

COLUMNS = 8

__all__ = ["COLUMNS", "gate_residual"]
