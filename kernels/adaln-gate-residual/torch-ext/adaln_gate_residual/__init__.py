"""MiniMax-H3's gated residual with its table lookup: eager's bytes, in one launch."""

from . import _fakes, _gradients
from .functions import gate_residual

_fakes.register()
_gradients.register()

__all__ = ["gate_residual"]
