"""F.linear and the elementwise work after it: eager's bytes, in one launch."""

from ._product import ACTIVATIONS, Lora, Product
from .functions import Choice, explain, launch, linear, linears

__all__ = ["ACTIVATIONS", "Choice", "Lora", "Product", "explain", "launch", "linear", "linears"]
