"""The steps of convolutional autoencoders. Only the packages that import them link to them."""

from .convolution import Input, convolution, convolve
from .inlining import DROPOUT, SILU, Inlined, Network, weights_of
from .layouts import Layout, after
from .maps import Maps, called

__all__ = [
    "DROPOUT",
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
    "weights_of",
]
