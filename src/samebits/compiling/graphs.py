"""Copies of a captured graph that run as eager."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.utils.checkpoint import checkpoint


def parts_of(graph: GraphModule) -> list[GraphModule]:
    """Returns the graph and those inside it, such as a checkpointed region's."""
    return [part for part in graph.modules() if isinstance(part, GraphModule)]


def copy_with(graph: GraphModule, change: Callable[[Node], None]) -> GraphModule:
    """Returns a copy that shares the graph's tensors, after `change` has had each of its nodes."""
    nodes = copy.deepcopy(graph.graph)
    for node in nodes.nodes:
        change(node)
    copied = GraphModule(graph, nodes)
    for name, part in list(copied.named_children()):
        if isinstance(part, GraphModule):
            setattr(copied, name, copy_with(part, change))
    return copied


def eager_copy(graph: GraphModule) -> GraphModule:
    def restore_checkpoint(node: Node) -> None:
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:
            node.target, node.kwargs = checkpointed, {}

    return copy_with(graph, restore_checkpoint)


def checkpointed(region: Callable[..., Any], *inputs: Any) -> Any:
    """Runs a checkpointed region. Dynamo's own node would draw other noise for the backward."""
    return checkpoint(region, *inputs, use_reentrant=False)
