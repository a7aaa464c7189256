"""For a package's patterns.py, which says what its op can stand in for in a compiled graph.

That file defines `match(node)`. It gets each node of the graph that torch.compile has captured, and
returns a `Match` if the op gives that node's bytes, or else None.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ..loading import get_kernel
from ..support.torch_private import stands_for_plain


@dataclass(frozen=True)
class Match:
    """A call of `function`, with the op's module and `arguments`, which hold nodes or values.

    `replaces` has the earlier nodes whose work it does too. If any other node uses one of them, the
    match is dropped.
    """

    function: Callable[..., Tensor]
    arguments: Mapping[str, Any]
    replaces: list[Node] = field(default_factory=list)


@cache
def op_named(name: str) -> ModuleType:
    """Returns an op's module, which it builds if need be. So read its limits last in a match.

    A check cannot run while torch compiles, so it waits for the graph's first call.
    """
    return get_kernel(name, verify=False)


def tensor_of(node: object) -> Tensor | None:
    """Returns a tensor with the node's shape, strides, dtype and device, and no values.

    None also for a tensor that is nested, sparse, or wrapped by a subclass or by torch.func.
    """
    value = node.meta.get("example_value") if isinstance(node, Node) else None
    if not isinstance(value, Tensor) or value.layout != torch.strided:
        return None
    return value if stands_for_plain(value) else None


def name_of(node: Node) -> str:
    """Returns the name of the function or the method that it calls."""
    return node.target if isinstance(node.target, str) else node.target.__name__


def is_known(condition: bool | torch.SymBool) -> bool:
    """Tells whether it holds for every size that a dynamic graph will be called with."""
    return statically_known_true(condition)
