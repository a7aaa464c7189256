"""SwiGLU with the bytes of eager PyTorch, forward and backward, in one launch each."""

from .functions import swiglu

__all__ = ["swiglu"]
