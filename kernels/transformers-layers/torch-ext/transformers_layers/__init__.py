"""Layers for transformers' kernel hooks, which leave each model its own bytes."""

from . import layers
from .functions import mapping, report

__all__ = ["layers", "mapping", "report"]
