"""What the stock code's result depends on, beside its arguments, as its source says.

A check runs small models. It would miss an edit that acts only at a real size, or only on an option
that those models lack. Such an edit has a condition or reads an attribute that is new. A check also
compares only outputs, so whatever steers autograd counts as new too.
"""

import ast
import inspect
import textwrap
from collections.abc import Collection, Iterator
from types import FunctionType

from .stock_code import Held

_MODULES = ("self", "attn")  # What diffusers calls the module in a forward and in a processor.
_AUTOGRAD = ("apply", "data", "detach", "detach_", "inference_mode", "no_grad", "register_hook")
_MESSAGES = ("logger.", "warnings.", "deprecate(")


def unknown(code: tuple[Held, ...], known: Collection[str]) -> str | None:
    """The reason against a layer that follows only the `known` attributes and conditions.

    torch's functions are not read: an edit to one comes with another version of torch.
    """
    functions = [held.function for held in code if isinstance(held.function, FunctionType)]
    waiting = [each for each in functions if not each.__module__.startswith("torch.")]
    for function in waiting:
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        except (OSError, SyntaxError):
            return f"the source of {function.__qualname__} cannot be read"
        for text in _dependences(tree):
            if text not in known:
                return f"{function.__qualname__} depends on `{text}`, and the layer does not"
        waiting += [each for each in _helpers(function, tree) if each not in waiting]
    return None


def _dependences(node: ast.AST) -> Iterator[str]:
    if _has_no_result(node):
        return
    match node:
        case ast.Attribute(value=ast.Name(id=name)) if name in _MODULES:
            yield node.attr
        case ast.Attribute() if node.attr in _AUTOGRAD:
            yield ast.unparse(node)
        case ast.Call(func=ast.Name(id="getattr" | "hasattr")) | ast.BoolOp():
            yield ast.unparse(node)
        case ast.If() | ast.IfExp() | ast.While() if not isinstance(node.test, ast.Constant):
            yield ast.unparse(node.test)
        case ast.For():
            yield ast.unparse(node.iter)
        case ast.Match():
            yield ast.unparse(node.subject)
    for child in ast.iter_child_nodes(node):
        yield from _dependences(child)


def _has_no_result(node: ast.AST) -> bool:
    """A statement that can only raise or print."""
    if isinstance(node, ast.If):
        return all(map(_has_no_result, (*node.body, *node.orelse)))
    if isinstance(node, ast.Expr):
        return ast.unparse(node).startswith(_MESSAGES)
    return isinstance(node, (ast.Assert, ast.Pass, ast.Raise))


def _helpers(function: FunctionType, tree: ast.AST) -> Iterator[FunctionType]:
    """The functions of its own module that it names."""
    for node in ast.walk(tree):
        value = function.__globals__.get(node.id) if isinstance(node, ast.Name) else None
        if isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            yield value
