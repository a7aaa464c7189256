"""Puts the registry's ops into a captured graph, wherever a package says that its op fits."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from inspect import isfunction, signature
from types import ModuleType
from typing import Any

from torch.fx import GraphModule, Node

from ..loading import get_kernel, open_registry
from ..packages import evidence
from ..support.nested import leaves
from ..support.torch_private import declares_write
from .chains import calls
from .patterns import Match, name_of, tensor_of

PATTERNS = "patterns.py"
# Those that write though their names do not end in _. The last four update a table or statistics.
_WRITERS = (
    *("setitem", "iadd", "isub", "imul", "imatmul", "itruediv", "ifloordiv", "imod", "ipow"),
    *("iand", "ior", "ixor", "ilshift", "irshift"),
    *("embedding", "embedding_bag", "batch_norm", "instance_norm"),
)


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
    return all(
        _fills_its_own(node, inputs) or _suspends_autocast(node, between, own)
        for node in between - own
        if _may_write(node)
    )


def _may_write(node: Node) -> bool:
    """To a tensor, or to a mode such as autocast, whose nodes have names that start with _."""
    if not node.op.startswith("call_"):
        return False
    if (declared := declares_write(node.target)) is not None:
        return declared
    name = name_of(node)
    parameters = signature(node.target).parameters if isfunction(node.target) else {}
    by_argument = "out" in node.kwargs or "inplace" in {*node.kwargs, *parameters}
    return name.endswith("_") or name.startswith("_") or name in _WRITERS or by_argument


def _fills_its_own(write: Node, inputs: set[Node]) -> bool:
    """Whether it writes only to a new tensor, of which none of the inputs is made."""
    target: Any = write.args[0] if calls(write, "setitem", "addcmul_") and write.args else None
    while calls(target, "getitem"):
        target = target.args[0]
    if not calls(target, "empty_like", "mul") or tensor_of(target) is None or target.kwargs:
        return False
    made_of_it, node, latest = {target}, target, max(inputs)
    while node < latest:
        node = node.next
        if not made_of_it.isdisjoint(node.all_input_nodes):
            made_of_it.add(node)
    return made_of_it.isdisjoint(inputs)


def _suspends_autocast(node: Node, between: set[Node], own: set[Node]) -> bool:
    """The op may run inside a region that turns autocast off, or after one that it is not in."""
    start = node.args[0] if name_of(node) == "_exit_autocast" else node
    if not (isinstance(start, Node) and start in between and name_of(start) == "_enter_autocast"):
        return False
    return start.args[2:3] == (False,) and not any(start < each < node for each in own)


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
