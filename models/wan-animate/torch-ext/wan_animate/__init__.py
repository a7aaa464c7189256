"""Layers for diffusers' Wan Animate: fused kernels, and the stock model's bytes."""

from . import layers
from ._steps import family_of

FAMILY = family_of(layers)

__all__ = ["FAMILY", "layers"]
