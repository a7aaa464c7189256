"""A 64-bit hash of each sample of a tensor, made on the tensor's device."""

from . import _fakes
from .functions import digest

_fakes.register()

__all__ = ["digest"]
