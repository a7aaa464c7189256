"""Layers for diffusers' MiniMax-H3: fused kernels, and the stock model's bytes."""

from . import layers
from ._steps import family_of
from .temporal import attention_for, follow

FAMILY = family_of(layers, attention=attention_for, follow=follow)

__all__ = ["FAMILY", "layers"]
