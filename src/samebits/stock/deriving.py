"""Derives from the installed library what each layer stands in for."""

import ast
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

import torch

from ..contract.interface import Layer
from ..errors import SamebitsError
from ..formats.stock import StockCode
from ..hosts.diffusers import DISPATCH_FUNCTION
from .operations import Source, operations_of

_FUNCTIONAL = "torch.nn.functional"
_OPERATORS = {
    ast.Add: ("add", "radd", "iadd"),
    ast.Sub: ("sub", "rsub", "isub"),
    ast.Mult: ("mul", "rmul", "imul"),
    ast.Div: ("truediv", "rtruediv", "itruediv"),
    ast.Pow: ("pow",),
    ast.MatMult: ("matmul",),
    ast.BitAnd: ("and",),
    ast.USub: ("neg",),
    ast.Subscript: ("getitem", "setitem"),
}


def derive(layer: Layer) -> StockCode:
    """Follows the stock forward, the processors and the skipped modules into all that they call."""
    skipped = [part.kind for part in layer.parts.values() if part.kind]
    waiting = entries_of(layer)
    for name in waiting:
        try:
            function = pkgutil.resolve_name(name)
        except (AttributeError, ImportError):
            raise SamebitsError(f"the layer {layer.name} names {name}, which is missing") from None
        # Of torch's own code only a module's forward is read, since the rest varies by release.
        if not is_torchs(name) or name.endswith(".forward"):
            found = _called_by(Source(function), layer, _class_of(name, skipped) or layer.kind)
            waiting += [each for each in dict.fromkeys(found) if each not in waiting]
    library = _library_of(layer)
    release = f"{library} {getattr(importlib.import_module(library), '__version__', '')}".strip()
    functions = sorted(waiting)
    return StockCode(first_seen=release, functions=functions, operations=operations_in(functions))


def entries_of(layer: Layer) -> list[str]:
    """Names the functions by which a stock call enters the code that the layer stands in for."""
    kinds = dict.fromkeys((layer.kind, *(part.kind for part in layer.parts.values() if part.kind)))
    return [
        *(f"{kind}.forward" for kind in kinds),
        *(f"{kind}.__call__" for kind in layer.processors),
    ]


def operations_in(functions: list[str]) -> dict[str, int]:
    """Counts those of all but torch's. Raises OSError if a source cannot be read."""
    found = (pkgutil.resolve_name(name) for name in functions if not is_torchs(name))
    return operations_of(map(Source, found))


def is_torchs(name: str) -> bool:
    return name.startswith(("torch:", "torch."))


def _library_of(layer: Layer) -> str:
    return layer.kind.partition(":")[0].partition(".")[0]


def _class_of(function: str, kinds: list[str]) -> str | None:
    return next((kind for kind in kinds if function.startswith(f"{kind}.")), None)


def _called_by(source: Source, layer: Layer, kind: str) -> Iterator[str]:
    """Yields the functions. Any method that it calls is taken for one of the class `kind`."""
    stock, library = pkgutil.resolve_name(kind), _library_of(layer)
    home = sys.modules[source.function.__module__]
    imported = dict(_imports(source, home))
    for node in source.nodes():
        yield from (f"torch:Tensor.__{name}__" for name in _OPERATORS.get(type(node), ()))
        if not isinstance(node, ast.Call):
            continue
        path, name = source.global_path(node.func), ast.unparse(node.func).rpartition(".")[2]
        if name in (*layer.calls, DISPATCH_FUNCTION):
            continue
        if ast.unparse(node.func) == f"super().{name}":
            yield from _inherited(source.function, name)
        elif path and path[0] in imported:
            module, first = imported[path[0]]
            yield from _named(module, [first, *path[1:]], library)
        elif path:
            yield from _named(home, path, library)
        elif _is_from(library, getattr(stock, name, None)):
            yield f"{kind}.{name}"
        elif inspect.isroutine(getattr(torch.Tensor, name, None)):
            yield f"torch:Tensor.{name}"


def _inherited(method: Any, name: str) -> Iterator[str]:
    """Yields what `super().name` is in a method."""
    owner = pkgutil.resolve_name(f"{method.__module__}:{method.__qualname__.rpartition('.')[0]}")
    bases = [base for base in owner.__mro__[1:] if name in vars(base)]
    yield from (f"{base.__module__}:{base.__qualname__}.{name}" for base in bases[:1])


def _imports(source: Source, home: ModuleType) -> Iterator[tuple[str, tuple[ModuleType, str]]]:
    """Yields each name that the function itself imports, with its module and its name there."""
    for node in source.nodes():
        if isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # It is for another platform.
                module = importlib.import_module(
                    "." * node.level + (node.module or ""), home.__package__
                )
                yield from ((each.asname or each.name, (module, each.name)) for each in node.names)


def _named(home: ModuleType, path: list[str], library: str) -> Iterator[str]:
    """Yields "MODULE:NAME" for a dotted name in `home`, if it is torch's or the library's."""
    value: Any = home
    inside: list[str] = []
    for name in path:
        if isinstance(value, ModuleType):
            home, inside = value, []
        value = getattr(value, name, None)
        inside.append(name)
    found = f"{home.__name__}:{'.'.join(inside)}"
    if _is_from(library, value) or (is_torchs(found) and inspect.isroutine(value)):
        yield found
        if home.__name__ == _FUNCTIONAL and hasattr(torch, path[-1]):  # Which it calls in turn.
            yield f"torch:{path[-1]}"


def _is_from(library: str, value: object) -> bool:
    return isinstance(value, FunctionType) and value.__module__.partition(".")[0] == library
