"""Imports someone else's function, and makes it callable as one of the op's."""

import importlib
import inspect
import runpy
import sys
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

from ..spec import Function, Implementation, Spec
from .rivals import Source

Foreign = Callable[..., Any]


def import_source(source: Source) -> Foreign:
    first, *others = source.attribute.split(".")
    if source.module.endswith(".py"):
        sys.path.insert(0, str(Path(source.module).resolve().parent))
        names = runpy.run_path(source.module)
        if first not in names:
            raise AttributeError(f"{source.module} defines no {first!r}")
        found = names[first]
    else:
        found = getattr(importlib.import_module(source.module), first)
    foreign: Foreign = reduce(getattr, others, found)
    if not callable(foreign):
        raise TypeError(f"{source} is a {type(foreign).__name__}, not a function")
    return foreign


def replaced_function(spec: Spec, source: Source, foreign: Foreign, kernel: object) -> Function:
    """The one that was named, or has the same name, or has the most similar parameters."""
    if source.stands_for:
        return spec.function(source.stands_for)
    name, theirs = source.attribute.rpartition(".")[2], _parameters(foreign)

    def likeness(function: Function) -> tuple[bool, int, int]:
        ours = _parameters(getattr(kernel, function.name))
        shared = len(ours.keys() & theirs.keys())
        return function.name == name, shared, -abs(_required(ours) - _required(theirs))

    return max(spec.functions, key=likeness)


def stand_in(function: Function, foreign: Foreign) -> Implementation:
    """Arguments go by name, but the required ones by position if it has other names for them."""
    if function.through:
        return function.through(foreign)
    ours, theirs = _parameters(function.reference), _parameters(foreign)
    named = {name for name, p in theirs.items() if p.kind is not p.POSITIONAL_ONLY}
    required = list(ours)[: _required(ours)]
    leading = [] if named.issuperset(required) else required

    def call(**arguments: Any) -> Any:
        options = {name: value for name, value in arguments.items() if name not in leading}
        return foreign(*(arguments[name] for name in leading), **options)

    return call


def _parameters(function: Foreign) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # A compiled function may have no signature.
        return {}


def _required(parameters: Mapping[str, inspect.Parameter]) -> int:
    positional = (p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD)
    return sum(p.default is p.empty for p in positional)
