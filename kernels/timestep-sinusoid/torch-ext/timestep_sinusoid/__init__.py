"""diffusers' sinusoidal timestep embedding: its bytes, in one launch."""

from . import layers
from .functions import timestep_sinusoid

__all__ = ["layers", "timestep_sinusoid"]
