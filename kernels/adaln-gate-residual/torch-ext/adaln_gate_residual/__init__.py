"""MiniMax-H3's gated residual with its table lookup: eager's bytes, in one launch."""

from .functions import gate_residual

__all__ = ["gate_residual"]
