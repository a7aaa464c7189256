"""Attention with a temporal bias in one pass: exact, INT8 and sparse."""

from . import _cpu, _register, _stock, tickets
from ._layout import HEAD_SIZES
from .functions import attention, int8_attention, sol_attention
from .h3 import h3_frame_times, h3_policy
from .policy import TemporalPolicy
from .tickets import run_ticket, ticket_for

_cpu.register()
_stock.register()
_register.register()
tickets.register()

__all__ = [
    "HEAD_SIZES",
    "TemporalPolicy",
    "attention",
    "h3_frame_times",
    "h3_policy",
    "int8_attention",
    "run_ticket",
    "sol_attention",
    "ticket_for",
]
