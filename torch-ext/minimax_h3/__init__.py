"""Layers for diffusers' MiniMax-H3: fused kernels, and the stock model's bytes."""

from . import attention, layers, obstacles

__all__ = ["attention", "layers", "obstacles"]
