"""The steps of convolutional autoencoders. Only the packages that import them link to them."""

from .convolution import Input, convolution, convolve
from .inlining import DROPOUT, IDENTITY, SILU, Inlined, Network, has_classes, weights_of
from .layouts import Layout, after
from .maps import Maps, called

__all__ = [
    "DROPOUT",
    "IDENTITY",
    "SILU",
    "Inlined",
    "Input",
    "Layout",
    "Maps",
    "Network",
    "after",
    "called",
    "convolution",
    "convolve",
    "has_classes",
    "weights_of",
]
