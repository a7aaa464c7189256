"""Puts the registry's ops into a captured graph, wherever a package says that its op fits."""

import warnings
from collections import Counter
from collections.abc import Callable
from functools import cache
from inspect import isfunction, signature
from types import ModuleType
from typing import Any

from torch.fx import GraphModule, Node

from ..errors import SamebitsError
from ..loading import open_registry
from ..packages import evidence
from ..support.nested import leaves
from ..support.torch_private import declares_write
from .chains import calls
from .patterns import Match, name_of, op_named, tensor_of

PATTERNS = "patterns.py"
# Those that write though their names do not end in _. The last four update a table or statistics.
_WRITERS = (
    *("setitem", "iadd", "isub", "imul", "imatmul", "itruediv", "ifloordiv", "imod", "ipow"),
    *("iand", "ior", "ixor", "ilshift", "irshift"),
    *("embedding", "embedding_bag", "batch_norm", "instance_norm"),
)


def use_ops(graph: GraphModule) -> Counter[str]:
    """Puts the ops in, and returns how often it has used each. It checks none."""
    used: Counter[str] = Counter()
    gone: set[Node] = set()
    matchers = dict(_matchers())
    for node in reversed(list(graph.graph.nodes)):  # So the longest chain is found first.
        if node in gone:
            continue
        found: dict[str, tuple[Match, ModuleType]] = {}
        for name, match in list(matchers.items()):
            try:
                if (chain := match(node)) and _stands_alone(chain, node):
                    found[name] = chain, op_named(name)
            except SamebitsError as error:
                warnings.warn(f"samebits: compiling without the op {name}: {error}", stacklevel=1)
                del matchers[name]
        if found:
            name, (chain, op) = max(found.items(), key=lambda each: len(each[1][0].replaces))
            _replace(node, chain, op)
            gone.update(chain.replaces)
            used[name] += 1
    graph.recompile()
    return used


@cache
def _matchers() -> dict[str, Callable[[Node], Match | None]]:
    packages = (op.package for op in open_registry(None).select(None))
    return {
        package.name: evidence.run_spec(package.root / PATTERNS, package.read(PATTERNS)).match
        for package in packages
        if package.has(PATTERNS)
    }


def _stands_alone(match: Match, last: Node) -> bool:
    """Tells whether all its work can be done at its last node, and no other node needs a part."""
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
    """Tells whether it may write to a tensor, or to a mode such as autocast (names with a _)."""
    if not node.op.startswith("call_"):
        return False
    if (declared := declares_write(node.target)) is not None:
        return declared
    name = name_of(node)
    parameters = signature(node.target).parameters if isfunction(node.target) else {}
    by_argument = "out" in node.kwargs or "inplace" in {*node.kwargs, *parameters}
    return name.endswith("_") or name.startswith("_") or name in _WRITERS or by_argument


def _fills_its_own(write: Node, inputs: set[Node]) -> bool:
    """Tells whether it writes only to a new tensor, of which none of the inputs is made."""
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
    """Tells whether it bounds a region with autocast off, which the op may run in or after."""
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
