"""Layers for transformers' Qwen3 and Qwen2.5-VL: fused kernels, and the stock models' bytes."""

from . import layers
from ._steps import family_of

FAMILY = family_of(layers)

__all__ = ["FAMILY", "layers"]
