"""What rules out a whole graph, since a trial beside eager would not show it, or would do harm."""

from torch.fx import Graph, Node

from .allowed import aten

_UNDECLARED = "it updates batch norm statistics through an operation that does not declare that"


def of_captured(graph: Graph) -> str | None:
    """Returns a reason against the graph that torch.compile has captured, if there is one."""
    for node in (node for node in graph.nodes if node.op.startswith("call_")):
        name = _name(node)
        if name.startswith(("batch_norm_update_stats", "batch_norm_gather_stats")):
            return _UNDECLARED
        if name == "as_strided" and (len(node.args) > 3 or "storage_offset" in node.kwargs):
            return "it calls as_strided with an offset into a tensor's memory"
    return None


def of_traced(graph: Graph) -> str | None:
    """Returns a reason against its forward in ATen's operations, if there is one."""
    for node in (node for node in graph.nodes if node.op == "call_function"):
        if str(node.target) == "with_effects" or "c10d" in str(node.target):
            return "it prints or talks to other ranks, which a check would repeat"
        if node.target is aten.cudnn_batch_norm.default and node.args[5]:
            return _UNDECLARED
    return None


def _name(node: Node) -> str:
    return node.target if isinstance(node.target, str) else getattr(node.target, "__name__", "")
