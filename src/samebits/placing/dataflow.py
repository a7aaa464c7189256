"""Records the part of a denoiser's forward that does not depend on the sample, to run it again.

It only serves to guess later inputs. Nothing that it computes is used without a comparison.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import getitem
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.weak import WeakIdKeyDictionary

from ..support.torch_private import (
    STOCK_LINEAR,
    named_arguments,
    tree_leaves,
    tree_map_only,
    written_arguments,
)

TIMESTEP = "timestep"  # The name of that input, whatever the model calls it.
_LARGEST_CONSTANT = 2**16  # Elements. A node keeps its constants alive.


@dataclass(frozen=True, eq=False)
class Node:
    """A value: an op on others, or with no op the input that `inputs` names.

    Attributes:
        inputs: The names of all those that it depends on.
    """

    inputs: frozenset[str]
    op: Any = None
    arguments: Any = None

    def evaluate(self, given: Mapping[str, Tensor], known: dict[object, Any]) -> Any:
        """Computes it. `known` serves all inputs that differ only in the timestep."""
        if self.op is None:
            return given[min(self.inputs)]
        key = self, id(given[TIMESTEP]) if TIMESTEP in self.inputs else None
        if key not in known:
            args, kwargs = tree_map_only(Node, lambda n: n.evaluate(given, known), self.arguments)
            known[key] = self.op(*args, **kwargs)
        return known[key]


class Dataflow:
    """Follows the tensors of one call. Equal ops on equal nodes are one node.

    Attributes:
        has_edits: One that does not depend on the sample was edited in place.
    """

    def __init__(self, sample: list[Tensor], inputs: Mapping[str, Tensor]) -> None:
        self._nodes = WeakIdKeyDictionary()  # None for a tensor that cannot be made again.
        self._by_content: dict[tuple[object, ...], Node] = {}
        self.has_edits = False
        for name, tensor in inputs.items():
            self._nodes[tensor] = Node(frozenset([name]))
        for tensor in sample:
            self._nodes[tensor] = None

    def node_of(self, tensor: Tensor) -> Node | None:
        node: Node | None = self._nodes.get(tensor)
        return node

    def record(self, op: Any, args: Any, kwargs: Any, operands: list[Tensor], out: Any) -> None:
        written = [] if op is STOCK_LINEAR else written_arguments(op)
        for tensor in tree_leaves([named_arguments(op, args, kwargs)[name] for name in written]):
            if isinstance(tensor, Tensor):
                self.has_edits |= self.node_of(tensor) is not None
                self._nodes[tensor] = None
        draws = torch.Tag.nondeterministic_seeded in getattr(op, "tags", ())
        can_repeat = not written and not draws and all(map(self._is_known, operands))
        node = self._node(op, args, kwargs) if can_repeat else None
        if isinstance(out, Tensor):
            self._nodes[out] = node
        elif isinstance(out, tuple | list):
            for index, each in enumerate(out):
                if isinstance(each, Tensor):
                    self._nodes[each] = node and self._node(getitem, (node, index), {})

    def _is_known(self, tensor: Tensor) -> bool:
        if tensor in self._nodes:
            return self._nodes[tensor] is not None
        return isinstance(tensor, nn.Parameter) or tensor.numel() <= _LARGEST_CONSTANT

    def _node(self, op: Any, args: Any, kwargs: Any) -> Node:
        arguments = tree_map_only(Tensor, lambda x: self._nodes.get(x, x), (args, kwargs))
        flat = tree_leaves(arguments)
        content = op, *(id(x) if isinstance(x, Node | Tensor) else repr(x) for x in flat)
        inputs = frozenset().union(*(x.inputs for x in flat if isinstance(x, Node)))
        return self._by_content.setdefault(content, Node(inputs, op, arguments))
