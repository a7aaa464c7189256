"""Shows that a class has the code of another, which is then its original.

Libraries copy a class into each model that needs it. No check runs such a twin, so the comparison
is of the bytecode that is loaded, and of the value of every global that this reads.
"""

import ast
import dis
import importlib
import inspect
import logging
import sys
from collections.abc import Collection, Iterator
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from ..hosts.forwards import name_of
from ..support.forks import LOADING
from .operations import Source, has_no_result
from .snapshot import home_of

_ENTRIES = {"forward", "__call__", "__getattr__", "__getattribute__"}
_PLAIN = (bool, int, float, complex, str, bytes, type(None))
# The same instruction may mean something else in each module.
_OF_ANOTHER_MODULE = ("IMPORT_NAME", "STORE_GLOBAL", "LOAD_NAME")
_ABSENT = object()


def original_named(name: str, twin: type) -> type | None:
    """Finds "MODULE:CLASS". That module is imported only if it is of the twin's own library."""
    home, _, own = name.partition(":")
    if home not in sys.modules and home.partition(".")[0] == twin.__module__.partition(".")[0]:
        with suppress(ImportError), LOADING:  # The installed release may lack it.
            importlib.import_module(home)
    found = getattr(sys.modules.get(home), own, None)
    return found if isinstance(found, type) else None


def classes_beside(kind: type) -> list[type]:
    """Lists those that its module defines."""
    values = list(getattr(sys.modules.get(kind.__module__), "__dict__", {}).values())
    return [v for v in values if isinstance(v, type) and v.__module__ == kind.__module__]


def shared_code(
    *pairs: tuple[type, type], submodules: Collection[str] = (), methods: Collection[str] = ()
) -> set[str] | None:
    """Names the functions, on both sides, by which each twin is equal to its original, if it is.

    Args:
        pairs: Each an original and its twin. They may call each other's methods.
        submodules: Attributes that the constructors may fill differently. A layer assumes nothing
            of a submodule: it calls it, or has its class checked as that of a part.
        methods: More that must be equal, since other code calls them.
    """
    pairs = tuple((original, twin) for original, twin in pairs if original is not twin)
    if any(a.__bases__ != b.__bases__ or not _has_a_name(b) for a, b in pairs):
        return None
    proof, done = _Proof(pairs), set[str]()
    proof.attributes.update(methods)
    while waiting := sorted(proof.attributes - done):
        done.update(waiting)
        if not all(proof.same_member(*pair, name) for name in waiting for pair in pairs):
            return None
    try:
        is_built_alike = all(_setup(a, submodules) == _setup(b, submodules) for a, b in pairs)
    except OSError:
        return None
    return proof.functions if is_built_alike else None


class _Proof:
    """Collects the functions that were compared, and the attributes that their code names."""

    def __init__(self, classes: Collection[tuple[type, type]]) -> None:
        self.functions, self.attributes = set[str](), set(_ENTRIES)
        self._assumed: set[tuple[object, object]] = set(classes)

    def same_member(self, original: type, twin: type, name: str) -> bool:
        a, b = (vars(each).get(name, _ABSENT) for each in (original, twin))
        if isinstance(b, FunctionType | staticmethod):
            self.functions.update(f"{name_of(each)}.{name}" for each in (original, twin))
        return self._same(a, b)

    def _same(self, a: Any, b: Any) -> bool:
        if a is b:
            return True
        if type(a) is not type(b):
            return False
        if isinstance(a, FunctionType):
            return (a, b) in self._assumed or self._same_function(a, b)
        if isinstance(a, type):
            return (a, b) in self._assumed
        if isinstance(a, staticmethod):
            return self._same(a.__func__, b.__func__)
        if isinstance(a, tuple | list):
            return len(a) == len(b) and all(map(self._same, a, b))
        if isinstance(a, dict):
            return self._same(list(a.items()), list(b.items()))
        if isinstance(a, set | frozenset):
            return all(isinstance(each, str) for each in a) and a == b
        if isinstance(a, (*_PLAIN, slice)):
            return repr(a) == repr(b)  # `==` would take -0.0 for 0.0.
        return isinstance(a, logging.Logger)

    def _same_function(self, a: FunctionType, b: FunctionType) -> bool:
        self._assumed.add((a, b))
        return self._same_code(a.__code__, b.__code__, a, b) and self._same(_bound(a), _bound(b))

    def _same_code(self, one: CodeType, other: CodeType, a: FunctionType, b: FunctionType) -> bool:
        """Compares the code of `a` and `b`, or that of a function inside each."""
        if _outline(one) != _outline(other):
            return False
        for x, y in zip(dis.get_instructions(one), dis.get_instructions(other), strict=False):
            if x.opcode != y.opcode or _effect(x) != _effect(y):
                return False
            if x.opcode in dis.hasconst:
                values = one.co_consts[x.arg or 0], other.co_consts[y.arg or 0]
                is_code = all(isinstance(each, CodeType) for each in values)
                is_same = self._same_code(*values, a, b) if is_code else self._same(*values)
            elif x.opname == "LOAD_GLOBAL":
                is_same = self._same(self._global(a, x.argval), self._global(b, y.argval))
            elif x.opcode in dis.hasname:
                self.attributes.add(x.argval)
                is_same = x.argval == y.argval and x.opname not in _OF_ANOTHER_MODULE
            else:
                is_same = x.arg == y.arg
            if not is_same:
                return False
        return True

    def _global(self, function: FunctionType, name: str) -> object:
        value = function.__globals__.get(name, _ABSENT)
        if inspect.isroutine(value):
            self.functions.add(f"{home_of(function)}:{name}")
        return function.__builtins__.get(name, _ABSENT) if value is _ABSENT else value


def _outline(code: CodeType) -> tuple[object, ...]:
    """Returns all that matters beside the instructions. Callers may name the parameters."""
    counts = code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    flags = code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR)
    return len(code.co_code), counts, parameters, flags, code.co_exceptiontable


def _effect(step: dis.Instruction) -> int:
    """Returns its effect on the stack, which shows the flag that some names carry."""
    return dis.stack_effect(step.opcode, step.arg)


def _bound(function: FunctionType) -> tuple[object, ...]:
    cells = [cell.cell_contents for cell in function.__closure__ or ()]
    return function.__defaults__, function.__kwdefaults__, cells


def _has_a_name(kind: type) -> bool:
    """Tells whether "MODULE:CLASS" leads to it, since the guards know a class by that."""
    return getattr(sys.modules.get(kind.__module__), kind.__qualname__, None) is kind


def _setup(kind: type, submodules: Collection[str]) -> list[str]:
    """Writes out its own constructor. A layer may rely on the shapes and settings made there."""
    constructor = vars(kind).get("__init__")
    return list(_statements(Source(constructor).body, submodules)) if constructor else []


def _statements(body: list[ast.stmt], submodules: Collection[str]) -> Iterator[str]:
    for statement in (each for each in body if not has_no_result(each)):
        if isinstance(statement, ast.If):
            branches = [[*_statements(b, submodules)] for b in (statement.body, statement.orelse)]
            yield from [f"if {ast.unparse(statement.test)}: {branches}"] * any(branches)
            continue
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        paths = [ast.unparse(target).split(".")[:2] for target in targets]
        if not paths or any(path[0] != "self" or path[-1] not in submodules for path in paths):
            yield ast.unparse(statement)
