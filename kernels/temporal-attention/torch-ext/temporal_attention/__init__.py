"""Attention with a temporal bias in one pass: exact, INT8 and sparse."""

from . import _cpu, _fakes, _gradients, _stock
from .functions import attention, int8_attention, sol_attention
from .policy import TemporalPolicy, h3_frame_times

_cpu.register()
_stock.register()
_fakes.register()
_gradients.register()

__all__ = ["TemporalPolicy", "attention", "h3_frame_times", "int8_attention", "sol_attention"]
