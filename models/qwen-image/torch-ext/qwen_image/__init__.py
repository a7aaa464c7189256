"""Layers for diffusers' Qwen-Image: fused kernels, and the stock model's bytes."""

from . import layers
from .description import FAMILY

__all__ = ["FAMILY", "layers"]
