"""F.linear and the elementwise work after it: eager's bytes, in one launch."""

from . import _graph
from ._choice import launch, why_not
from ._graph import in_graph
from ._lists import MAX_LORAS
from ._product import ACTIVATIONS, Lora, Product
from .functions import Choice, explain, linear, linears, serves

_graph.register()

__all__ = [
    "ACTIVATIONS",
    "MAX_LORAS",
    "Choice",
    "Lora",
    "Product",
    "explain",
    "in_graph",
    "launch",
    "linear",
    "linears",
    "serves",
    "why_not",
]
