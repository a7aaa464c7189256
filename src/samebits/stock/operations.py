"""Lists what a function's source does, whatever its local variables are called.

A check runs small models. It would miss an edit that acts only at a real size, on large values or
on gradients. Such an edit adds, removes or moves a condition, a call, an operator or an attribute.
"""

import ast
import copy
import inspect
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from types import FunctionType

from .dataflow import fingerprint

FLOW = "the flow of values"
_MESSAGES = ("logger.", "warnings.", "deprecate(")
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.BoolOp, ast.Subscript, ast.AugAssign)
_CONTAINERS = (ast.Tuple, ast.List, ast.Set, ast.Slice, ast.Starred)
_ENTRIES = ("forward", "__call__")  # Callers name their parameters, and a layer repeats those.
_PLAIN = (bool, int, float, str)


class Source:
    """The parsed source of a function. Making one raises OSError if that cannot be read."""

    def __init__(self, function: FunctionType) -> None:
        self.function: FunctionType = inspect.unwrap(function)
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(self.function))).body[0]
        except SyntaxError:
            tree = None
        if not isinstance(tree, ast.FunctionDef):
            raise OSError(f"{function.__qualname__} has no definition of its own")
        self._tree = tree
        self._locals = {name for node in ast.walk(tree) for name in _bound_by(node)}
        self._called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}

    @property
    def body(self) -> list[ast.stmt]:
        return self._tree.body

    def nodes(self) -> Iterator[ast.AST]:
        """Yields those that can affect a result."""
        return (node for statement in self._tree.body for node in _walk(statement))

    def global_path(self, node: ast.AST) -> list[str] | None:
        """Splits a name such as `torch.cat`, unless it begins with a local variable."""
        if isinstance(node, ast.Attribute):
            path = self.global_path(node.value)
            return path and [*path, node.attr]
        return [node.id] if isinstance(node, ast.Name) and node.id not in self._locals else None

    def operations(self) -> Iterator[str]:
        arguments = self._tree.args
        if self._tree.name in _ENTRIES:
            yield from (
                f"parameter {each.arg}" for each in (*arguments.args, *arguments.kwonlyargs)
            )
        defaults = filter(None, (*arguments.defaults, *arguments.kw_defaults))
        yield from (f"default {ast.unparse(each)}" for each in defaults)
        yield from (f"@{ast.unparse(each)}" for each in self._tree.decorator_list)
        yield f"{FLOW} {fingerprint(self._tree, has_no_result)} of {self._tree.name}"
        for node in self.nodes():
            yield from self._operations_of(node)

    def _operations_of(self, node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Call():
                yield self._call(node)
            case ast.Attribute() if node not in self._called and not self.global_path(node):
                yield f".{node.attr}"
            case ast.Name() if self.global_path(node):
                value = self.function.__globals__.get(node.id)
                yield from [f"{node.id} = {value!r}"] if isinstance(value, _PLAIN) else []
            case ast.If() | ast.IfExp() | ast.While():
                yield f"if {self._text(node.test, deep=True)}"
            case ast.For() | ast.comprehension():
                yield f"for _ in {self._text(node.iter, deep=True)}"
            case ast.Match():
                yield f"match {self._text(node.subject, deep=True)}"
            case ast.Assign() if (value := self._operand(node.value)) is not None:
                yield f"_ = {ast.unparse(value)}"
            case _ if isinstance(node, _OPERATIONS) and not _is_number(node):
                yield self._text(node, deep=False)

    def _call(self, node: ast.Call) -> str:
        """Writes the function and its constant arguments, however the others are passed."""
        if path := self.global_path(node.func):
            name = ".".join(path)
        else:
            name = f".{node.func.attr}" if isinstance(node.func, ast.Attribute) else "_"
        given = (self._operand(each) for each in (*node.args, *(k.value for k in node.keywords)))
        return f"{name}({', '.join(ast.unparse(each) for each in given if each is not None)})"

    def _operand(self, node: ast.AST) -> ast.AST | None:
        """Returns an expression's constant parts, or None if it has none."""
        if _is_number(node) or isinstance(node, ast.Constant) or self.global_path(node):
            return node
        if isinstance(node, _CONTAINERS):
            has_any = any(self._operand(each) is not None for each in ast.iter_child_nodes(node))
            return (
                self._blanked(node, deep=False) if has_any or isinstance(node, ast.Slice) else None
            )
        return None

    def _text(self, node: ast.AST, *, deep: bool) -> str:
        return ast.unparse(self._blanked(node, deep=deep))

    def _blanked(self, node: ast.AST, *, deep: bool) -> ast.AST:
        """Puts `_` for each local variable, or unless `deep` for each operand that varies."""
        if isinstance(node, ast.Name):
            return ast.Name("_") if node.id in self._locals else node

        def blank(child: object) -> object:
            if isinstance(child, list):
                return [blank(each) for each in child]
            if deep and isinstance(child, ast.AST):
                return self._blanked(child, deep=True)
            return self._operand(child) or ast.Name("_") if isinstance(child, ast.expr) else child

        blanked = copy.copy(node)
        for name, child in ast.iter_fields(node):
            setattr(blanked, name, blank(child))
        return blanked


def operations_of(sources: Iterable[Source]) -> dict[str, int]:
    """Counts them. An attribute counts once, since reading it again changes nothing."""
    counts = Counter(text for source in sources for text in source.operations())
    return {
        text: 1 if text[0] == "." and text[-1] != ")" else counts[text] for text in sorted(counts)
    }


def _walk(node: ast.AST) -> Iterator[ast.AST]:
    if has_no_result(node):
        return
    yield node
    for name, child in ast.iter_fields(node):
        if name not in ("annotation", "returns"):
            for each in child if isinstance(child, list) else [child]:
                yield from _walk(each) if isinstance(each, ast.AST) else ()


def has_no_result(node: ast.AST) -> bool:
    """Tells whether a statement can only raise or print."""
    if isinstance(node, ast.If):
        return all(map(has_no_result, (*node.body, *node.orelse)))
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Constant) or ast.unparse(node).startswith(_MESSAGES)
    return isinstance(node, (ast.Assert, ast.Pass, ast.Raise))


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(ctx=ast.Store()):
            return [node.id]
        case ast.arg():
            return [node.arg]
        case ast.FunctionDef() if node.col_offset:
            return [node.name]
    return []


def _is_number(node: ast.AST) -> bool:
    return isinstance(node, ast.UnaryOp) and isinstance(node.operand, ast.Constant)
