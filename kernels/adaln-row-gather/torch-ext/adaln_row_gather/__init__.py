"""MiniMax-H3's AdaLN row gather: the bytes of index_select, with a gradient that repeats."""

from . import _fakes, _gradients, layers
from .functions import adaln_row_gather, row_gather

_fakes.register()
_gradients.register()

__all__ = ["adaln_row_gather", "layers", "row_gather"]
