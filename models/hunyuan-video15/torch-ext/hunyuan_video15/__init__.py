"""Layers for diffusers' HunyuanVideo 1.5: fused kernels, and the stock model's bytes."""

from . import layers
from .description import FAMILY

__all__ = ["FAMILY", "layers"]
