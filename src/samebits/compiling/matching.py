"""Puts the registry's ops into a captured graph, wherever a package says that its op fits."""

from collections import Counter
from collections.abc import Callable, Iterable
from functools import cache
from inspect import isfunction, signature
from types import ModuleType
from typing import Any

from torch import UntypedStorage
from torch.fx import GraphModule, Node

from ..loading import get_kernel, open_registry
from ..packages import evidence
from ..support.nested import leaves
from .chains import calls
from .patterns import Match, name_of, tensor_of

PATTERNS = "patterns.py"
_ASSIGNMENTS = ("setitem", "iadd", "isub", "imul", "itruediv", "ipow")


def use_ops(graph: GraphModule) -> Counter[str]:
    """Returns how often it has put in each. It builds only those, and checks none."""
    used: Counter[str] = Counter()
    gone: set[Node] = set()
    for node in reversed(list(graph.graph.nodes)):  # So the longest chain is found first.
        if node in gone:
            continue
        for name, match in _matchers().items():
            found = match(node)
            if found and _stands_alone(found, node):
                _replace(node, found, unchecked(name))
                gone.update(found.replaces)
                used[name] += 1
                break
    graph.recompile()
    return used


@cache
def unchecked(name: str) -> ModuleType:
    """A check cannot run while torch compiles, so it waits for the graph's first call."""
    return get_kernel(name, verify=False)


@cache
def _matchers() -> dict[str, Callable[[Node], Match | None]]:
    packages = (op.package for op in open_registry(None).select(None))
    return {
        package.name: evidence.run_spec(package.root / PATTERNS, package.read(PATTERNS)).match
        for package in packages
        if package.has(PATTERNS)
    }


def _stands_alone(match: Match, last: Node) -> bool:
    """Whether all its work can be done at its last node, and nothing else needs a part of it."""
    own = {*match.replaces, last}
    if any(user not in own for node in match.replaces for user in node.users):
        return False
    inputs = {each for _, each in leaves(match.arguments) if isinstance(each, Node)}
    if inputs & own:
        return False
    node, between = min(own), set()
    while node is not last:
        between.add(node)
        node = node.next
    # Two inputs of the graph may share their memory at a later call.
    read = _memory_of([*inputs, *last.graph.find_nodes(op="placeholder")])
    writes = (node for node in between - own if _may_write(node))
    return all(_leaves_alone(node, read) or _suspends_autocast(node, between) for node in writes)


def _may_write(node: Node) -> bool:
    """To a tensor, or to a mode such as autocast, whose nodes have names that start with _."""
    name = name_of(node)
    parameters = signature(node.target).parameters if isfunction(node.target) else {}
    by_argument = "out" in node.kwargs or "inplace" in {*node.kwargs, *parameters}
    in_place = name.endswith("_") or name in _ASSIGNMENTS or by_argument
    return node.op.startswith("call_") and (in_place or name.startswith("_"))


def _leaves_alone(write: Node, memory: set[UntypedStorage]) -> bool:
    """Of these operations it is known that they write to their first argument alone."""
    written = _memory_of(write.args[:1])
    return calls(write, *_ASSIGNMENTS, "addcmul_") and bool(written) and written.isdisjoint(memory)


def _memory_of(nodes: Iterable[object]) -> set[UntypedStorage]:
    tensors = (tensor_of(node) for node in nodes)
    return {each.untyped_storage() for each in tensors if each is not None}


def _suspends_autocast(node: Node, between: set[Node]) -> bool:
    """With autocast off, an op computes in the dtypes that its pattern has seen."""
    start = node.args[0] if name_of(node) == "_exit_autocast" else node
    if not (isinstance(start, Node) and start in between and name_of(start) == "_enter_autocast"):
        return False
    return start.args[2:3] == (False,)


def _replace(last: Node, match: Match, op: ModuleType) -> None:
    graph, function = last.graph, match.function

    def in_op(**arguments: Any) -> Any:
        return function(op, **arguments)

    with graph.inserting_before(last):
        call = graph.call_function(in_op, kwargs=dict(match.arguments))
    call.meta = last.meta
    last.replace_all_uses_with(call)
    for node in sorted((*match.replaces, last), reverse=True):
        graph.erase_node(node)
