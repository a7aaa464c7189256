"""For a patterns.py: reads a long chain of a graph backwards, from its last node to its inputs.

A step names the operation that it expects, in any spelling, and raises `Unlike` at another.
"""

import operator
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.fx import Node

from .patterns import is_known, name_of, op_named, tensor_of

T = TypeVar("T")

_FLOATS = torch.bfloat16, torch.float16, torch.float32
_CASTS = ("to", "type", "type_as", "float")
_RESHAPES = ("reshape", "view", "flatten", "unflatten")
_OWNERS = operator, torch, torch.nn.functional


class Unlike(Exception):
    """The graph has something else there."""


def require(condition: object) -> None:
    if not condition:
        raise Unlike


def tensor(node: object) -> Tensor:
    if (found := tensor_of(node)) is None:
        raise Unlike
    return found


def activations(node: object, *axes: int) -> Tensor:
    """Returns its tensor, if that has so many axes, and a dtype and a device that the ops take."""
    found = tensor(node)
    require(found.dim() in axes and found.dtype in _FLOATS and (found.is_cpu or found.is_cuda))
    return found


def has_shape(node: object, shape: Sequence[Any]) -> bool:
    found = tensor(node).shape
    pairs = zip(found, shape, strict=False)
    return len(found) == len(shape) and all(is_known(a == b) for a, b in pairs)


def is_row_major(node: object, order: Sequence[int] = ()) -> bool:
    """Tells whether its axes lie in memory in their order, or this one, the last unbroken."""
    strides = [tensor(node).stride(axis) for axis in order or range(tensor(node).dim())]
    return is_known(strides[-1] == 1) and all(is_known(a >= b) for a, b in pairwise(strides))


def takes_width(name: str, width: Any, limit: str = "MAX_WIDTH") -> bool:
    """Tells whether that op's `COLUMNS`, and its limit if it has one, allow rows of that width.

    This builds the op, so ask it last.
    """
    op = op_named(name)
    is_narrow = not hasattr(op, limit) or is_known(width <= getattr(op, limit))
    return is_narrow and is_known(width > 0) and is_known(width % op.COLUMNS == 0)


def calls(node: object, *names: str) -> bool:
    """Tells whether it calls a method, an operator or a function of torch's by such a name."""
    if not (isinstance(node, Node) and node.op in ("call_method", "call_function")):
        return False
    name = name_of(node)
    if name not in names:
        return False
    return node.op == "call_method" or any(node.target is getattr(m, name, None) for m in _OWNERS)


class Chain:
    """Reads nodes, and collects them in `nodes`."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []

    def call(self, node: Any, name: str, /, **parameters: Any) -> list[Any]:
        """Returns the call's arguments, in the order of `parameters`, which has their defaults."""
        require(calls(node, name) and len(node.args) <= len(parameters))
        require(node.kwargs.keys() <= parameters.keys())
        self.nodes.append(node)
        given = parameters | dict(zip(parameters, node.args, strict=False)) | dict(node.kwargs)
        return list(given.values())

    def cast(self, node: Any, dtype: torch.dtype) -> Any:
        """Returns what the node converts to that dtype, or the node if it is no conversion."""
        require(tensor(node).dtype == dtype)
        if not calls(node, *_CASTS):
            return node
        require(tensor(node.args[0]).device == tensor(node).device)
        require("memory_format" not in node.kwargs)
        self.nodes.append(node)
        return node.args[0]

    def unchanged(self, node: Any) -> Any:
        """Returns what lies behind any conversions to the dtype that it has already."""
        while calls(node, *_CASTS) and tensor(node.args[0]).dtype == tensor(node).dtype:
            node = self.cast(node, tensor(node).dtype)
        return node

    def reshape(self, node: Any, shape: Sequence[Any]) -> Any:
        """Returns what the node gives that shape."""
        require(calls(node, *_RESHAPES) and node.args and has_shape(node, shape))
        require(tensor(node.args[0]).dtype == tensor(node).dtype)
        self.nodes.append(node)
        return node.args[0]

    def item(self, node: Any, index: object) -> Any:
        """Returns what the node takes that index of."""
        whole, found = self.call(node, "getitem", input=None, index=None)
        require(found == index)
        return whole

    def concatenation(self, node: Any, axis: int) -> list[Node]:
        """Returns the two parts, which have the node's dtype."""
        like = tensor(node)
        name = "concat" if calls(node, "concat") else "cat"
        parts, found = self.call(node, name, tensors=(), dim=0)
        require(isinstance(parts, tuple | list) and len(parts) == 2)
        require(found in (axis, axis - like.dim()))
        require(all(tensor(each).dtype == like.dtype for each in parts))
        return list(parts)

    def lookup(self, node: Any, like: Tensor) -> tuple[Node, Node]:
        """Returns the table and the indices of an `index_select` for each row of `like`."""
        table, axis, indices = self.call(node, "index_select", input=None, dim=None, index=None)
        require(axis == 0 and tensor(indices).dim() == 1)
        require(tensor(node).dtype == like.dtype and has_shape(node, like.shape[-2:]))
        return table, indices

    def before(self, last: Node) -> list[Node]:
        """Returns the other nodes that have been read, for a match's `replaces`."""
        return sorted(set(self.nodes) - {last})

    def commuting(self, node: Any, name: str, read: Callable[[Any, Any], T]) -> T:
        """Gives `read` the operands of an "add" or a "mul", in the order that it accepts."""
        a, b = self.call(node, name, input=None, other=None)
        return self.first_of(lambda: read(a, b), lambda: read(b, a))

    def first_of(self, *readings: Callable[[], T]) -> T:
        """Returns the first reading that fits. One that raises leaves no nodes behind."""
        count = len(self.nodes)
        for read in readings:
            try:
                return read()
            except Unlike:
                del self.nodes[count:]
        raise Unlike
