"""Imports someone else's function, and makes it callable as one of the op's."""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import torch

from ..spec import Function, Implementation, Spec
from .outcome import Skip
from .rivals import Source

Foreign = Callable[..., Any]


def import_source(source: Source) -> Foreign:
    name = source.module
    if name.endswith(".py"):
        path = Path(name).resolve(strict=True)
        sys.path.insert(0, str(path.parent))
        name = f"_against_{path.stem.replace('.', '_')}"  # Its own name may be a library's.
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError(f"{path} is not a module")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    found: Any = importlib.import_module(name)
    foreign: Foreign = reduce(getattr, source.attribute.split("."), found)
    if not callable(foreign):
        raise TypeError(f"{source} is a {type(foreign).__name__}, not a function")
    return foreign


def replaced_function(spec: Spec, source: Source, foreign: Foreign, kernel: object) -> Function:
    """Returns the function that was chosen, or has this name or reference, or is most similar."""
    if source.stands_for:
        return spec.function(source.stands_for)
    name, theirs = source.attribute.rpartition(".")[2], _parameters(foreign)

    def likeness(function: Function) -> tuple[bool, int, int]:
        ours = _parameters(getattr(kernel, function.name))
        shared = len(ours.keys() & theirs.keys())
        named = name in (function.name, *function.reference_name.split())
        return named, shared, -abs(_required(ours) - _required(theirs))

    return max(spec.functions, key=likeness)


def stand_in(function: Function, foreign: Foreign) -> Implementation:
    """Arguments go by name, but the required ones by position if it has other names for them."""
    ours, theirs = _parameters(function.reference), _parameters(foreign)
    named = {name for name, p in theirs.items() if p.kind is not p.POSITIONAL_ONLY}
    takes_any = not theirs or any(p.kind is p.VAR_KEYWORD for p in theirs.values())
    required = list(ours)[: _required(ours)]
    leading = [] if function.through or named.issuperset(required) else required

    def call(*given: Any, **arguments: Any) -> Any:
        options = {name: value for name, value in arguments.items() if name not in leading}
        for name in options:
            if not takes_any and name not in named:
                raise Skip(f"it takes no {name}")
        return foreign(*given, *(arguments[name] for name in leading), **options)

    return function.through(call) if function.through else call


def _parameters(function: Foreign) -> Mapping[str, inspect.Parameter]:
    if isinstance(function, torch.nn.Module):
        function = function.forward
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # A compiled function may have no signature.
        return {}


def _required(parameters: Mapping[str, inspect.Parameter]) -> int:
    positional = (p for p in parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD)
    return sum(p.default is p.empty for p in positional)
