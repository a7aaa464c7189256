"""diffusers' sinusoidal timestep embedding: its bytes, in one launch."""

from . import _fakes, _gradients, layers
from .functions import timestep_sinusoid

_fakes.register()
_gradients.register()

__all__ = ["layers", "timestep_sinusoid"]
