"""SwiGLU with the bytes of eager PyTorch, forward and backward, in one launch each."""

from . import _fakes, _gradients
from .functions import swiglu

_fakes.register()
_gradients.register()

__all__ = ["swiglu"]
