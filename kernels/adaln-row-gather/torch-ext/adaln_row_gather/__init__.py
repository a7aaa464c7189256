"""MiniMax-H3's AdaLN row gather: the bytes of index_select, with a gradient that repeats."""

from . import layers
from .functions import adaln_row_gather, row_gather

__all__ = ["adaln_row_gather", "layers", "row_gather"]
