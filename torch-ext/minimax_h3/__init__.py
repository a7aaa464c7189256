"""Layers for diffusers' MiniMax-H3: fused kernels, and the stock model's bytes."""

from . import layers, obstacles

__all__ = ["layers", "obstacles"]
