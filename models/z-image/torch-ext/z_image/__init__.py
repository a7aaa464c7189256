"""Layers for diffusers' Z-Image: fused kernels, and the stock model's bytes."""

from . import layers
from ._steps import Timestep, family_of

FAMILY = family_of(layers, timestep=Timestep("t", rises=True))

__all__ = ["FAMILY", "layers"]
