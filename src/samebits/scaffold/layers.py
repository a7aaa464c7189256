"""Writes the first layers of a model package, which are the stock code's own statements."""

import ast
import inspect
import math
import textwrap
from collections.abc import Sequence
from types import FunctionType, ModuleType

from ..contract.interface import Layer
from ..hosts.forwards import name_of
from ..stock.deriving import derive
from ..stock.operations import Source
from ..stock.snapshot import FunctionSnapshot
from .literals import LINE, literal

_OURS = {"HOME", "call", "sys"}  # A body that has one of these names cannot be copied.
_LEFT_TO_STOCK = """\
    # The stock forward cannot be copied out of its class. Write its steps here; so far it runs.
    return NotImplemented
"""
_DECORATED = """\
    # The stock forward has a decorator. Do its work here, if any, and delete the next line.
    return NotImplemented
"""


def can_have_a_layer(kind: type) -> bool:
    """Tells whether `patch` would find a class by its name, and take its code for stock code."""
    if "." in kind.__qualname__ or kind.__module__.startswith("torch."):
        return False
    try:
        code = derive(Layer(name_of(kind), print, {}))
    except OSError:
        return False
    return FunctionSnapshot(code.functions).why_changed() is None


def layers_for(kinds: Sequence[type]) -> str:
    """Returns the imports and the functions of layers.py."""
    homes = list(dict.fromkeys(kind.__module__ for kind in kinds))
    constants = {home: f"HOME_{i + 1}" if i else "HOME" for i, home in enumerate(homes)}
    imports: set[str] = set()
    functions = [_layer(kind, constants[kind.__module__], imports) for kind in kinds]
    groups = [
        [*({"import sys"} & imports), "from typing import Any"],
        sorted(imports - {"import sys"}),
        ["from ._steps import Call, layer"],
        [f'{constant} = "{home}"' for home, constant in constants.items()],
    ]
    head = "\n\n".join("\n".join(lines) for lines in groups if lines)
    return "\n\n\n".join([head, *(each.rstrip() for each in functions)])


def _layer(kind: type, home: str, imports: set[str]) -> str:
    """Writes one function, and adds to `imports` what it needs."""
    decorated = inspect.getattr_static(kind, "forward")
    forward = inspect.unwrap(decorated)
    # A decorator may take keywords of its own, which the layer must take too.
    takes_all = forward is decorated or forward.__code__.co_flags & inspect.CO_VARKEYWORDS
    if takes_all and _is_portable(forward) and forward.__module__ == kind.__module__:
        module, *others = map(_parameter, _parameters(forward))
        body = _globals(forward, home, imports) + _statements(forward)
        body = body if forward is decorated else _DECORATED + body
    else:
        module, others, body = "self: Any", ["*args: Any", "**kwargs: Any"], _LEFT_TO_STOCK
    parameters = [module, "call: Call", *others]
    head = f"def {kind.__name__}({', '.join(parameters)}) -> Any:\n"
    if len(head) > LINE:
        lines = "".join(f"    {each},\n" for each in parameters)
        head = f"def {kind.__name__}(\n{lines}) -> Any:\n"
    return f"@layer({home}, {{}})\n{head}{body}"


def _is_portable(function: FunctionType) -> bool:
    """Tells whether its statements would do the same in another module, and outside a class."""
    if function.__closure__:
        return False
    body, lines = Source(function).body, inspect.getsource(function).splitlines()
    if lines[body[0].lineno - 1].lstrip().startswith(("def ", ")")):  # It is all on one line.
        return False
    nodes = [node for statement in body for node in ast.walk(statement)]
    names = {getattr(node, "id", None) for node in nodes} | {*function.__code__.co_varnames}
    attributes = (node.attr for node in nodes if isinstance(node, ast.Attribute))
    defaults = (each.default for each in _parameters(function) if each.default is not each.empty)
    return (
        names.isdisjoint(_OURS)
        and not any(isinstance(node, ast.ImportFrom | ast.Global) for node in nodes)
        and not any(name.startswith("__") and not name.endswith("__") for name in attributes)
        and all(isinstance(each, int | str | None) or _is_finite(each) for each in defaults)
        and all(p.kind not in (p.KEYWORD_ONLY, p.POSITIONAL_ONLY) for p in _parameters(function))
    )


def _is_finite(value: object) -> bool:
    return isinstance(value, float) and math.isfinite(value)


def _parameters(function: FunctionType) -> list[inspect.Parameter]:
    return list(inspect.signature(function).parameters.values())


def _parameter(each: inspect.Parameter) -> str:
    stars = "*" * (each.kind == each.VAR_POSITIONAL) + "**" * (each.kind == each.VAR_KEYWORD)
    default = "" if each.default is each.empty else f" = {literal(each.default)}"
    return f"{stars}{each.name}: Any{default}"


def _globals(function: FunctionType, home: str, imports: set[str]) -> str:
    """Fetches those of its module in each call, since a package imports only torch."""
    source, lines = Source(function), []
    nodes = (node for statement in source.body for node in ast.walk(statement))
    used = {path[0] for node in nodes if (path := source.global_path(node))}
    for name in sorted(used & function.__globals__.keys()):
        value = function.__globals__[name]
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch":
            imports.add(f"import {value.__name__}" + f" as {name}" * (name != value.__name__))
        else:
            imports.add("import sys")
            lines.append(f"    {name} = sys.modules[{home}].{name}\n")
    return "".join(lines)


def _statements(function: FunctionType) -> str:
    """Returns its body with the comments, but without a docstring."""
    lines = inspect.getsource(function).splitlines(keepends=True)
    first, *_ = Source(function).body
    is_docstring = isinstance(first, ast.Expr) and isinstance(first.value, ast.Constant)
    start = (first.end_lineno or 0) if is_docstring else first.lineno - 1
    while not is_docstring and lines[start - 1].strip()[:1] in ("#", ""):
        start -= 1
    indent = len(lines[first.lineno - 1]) - len(lines[first.lineno - 1].lstrip())
    kept = (line.removeprefix(" " * indent) for line in lines[start:])
    return textwrap.indent("".join(kept).strip("\n"), "    ")
