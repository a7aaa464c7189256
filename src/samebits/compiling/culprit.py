"""Finds the operation at which a compiled graph first departs from eager."""

import copy
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.fx import GraphModule, Node

from ..tracing.run import digest_function
from .patterns import name_of, tensor_of
from .trial import Trial

Compile = Callable[[GraphModule, Sequence[Any]], Any]


def culprit(eager: GraphModule, trial: Trial, compile_graph: Compile) -> str | None:
    """Names that operation, by compiling the graph with a digest of each result as its outputs."""
    digest = digest_function()

    def digest_of(tensor: Tensor) -> Any:
        return digest(tensor[None])

    graph = copy.deepcopy(eager.graph)
    results = [n for n in graph.nodes if n.op.startswith("call_") and tensor_of(n) is not None]
    digests = []
    for node in results:
        with graph.inserting_after(node):
            digests.append(graph.call_function(digest_of, (node,)))
    graph.output_node().args = (digests,)
    for node in graph.nodes:
        node.meta.pop("example_value", None)  # It belongs to the compilation that is over.

    watched = GraphModule(eager, graph)
    expected, again = (trial.eager(watched) for _ in range(2))
    actual = trial.compiled(compile_graph(watched, trial.inputs).call)
    for index, node in enumerate(results):
        key = f"output[{index}]"
        if not again[key].equal(expected[key]):
            return f"{_described(node)}, which in eager does not repeat itself"
        if not actual[key].equal(expected[key]):
            return _described(node)
    return None


def _described(node: Node) -> str:
    name = name_of(node)
    places = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    return f"{name} at {':'.join(places[-1])}" if places else name
