"""Stores a tensor without loss in less memory, and decodes it on its device."""

from .functions import Coded, decode, encode

__all__ = ["Coded", "decode", "encode"]
