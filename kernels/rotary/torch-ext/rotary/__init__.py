"""Rotary position embeddings: the bytes of eager PyTorch, for q and k in one launch."""

from . import _fakes, _gradients, layers
from .functions import apply_rotary, apply_rotary_transformers, rotate_qk

_fakes.register()
_gradients.register()

__all__ = ["apply_rotary", "apply_rotary_transformers", "layers", "rotate_qk"]
