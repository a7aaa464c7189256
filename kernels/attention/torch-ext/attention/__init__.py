"""Attention with the bytes of torch's scaled_dot_product_attention, and gradients that repeat."""

from . import _op, _stock
from ._choice import HEAD_SIZES
from .functions import Choice, attention, explain, scaled_dot_product_attention

_op.register()
_stock.register()

__all__ = ["HEAD_SIZES", "Choice", "attention", "explain", "scaled_dot_product_attention"]
