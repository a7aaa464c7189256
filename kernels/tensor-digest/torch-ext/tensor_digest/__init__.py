"""A 64-bit hash of each sample of a tensor, made on the tensor's device."""

from .functions import digest

__all__ = ["digest"]
