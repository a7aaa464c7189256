"""Inductor, held to the operations whose bytes are shown to be eager's."""

from ._capture import capturing_as_eager
from ._inductor import Compiled, compile_graph
from .allowed import OPERATIONS, against

__all__ = ["OPERATIONS", "Compiled", "against", "capturing_as_eager", "compile_graph"]
