"""The norms over channels of video autoencoders, written straight into a convolution's input."""

from ._formula import Padding
from .functions import channel_norm

__all__ = ["Padding", "channel_norm"]
