"""Reads from a user's function what it may write. Its source need not be at hand."""

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import CodeType, FunctionType

_STORES = {"STORE_ATTR", "STORE_GLOBAL", "STORE_SUBSCR", "STORE_SLICE", "STORE_DEREF"}
_EDITS = {"append", "extend", "insert", "pop", "update", "__setitem__"}
_LOGGING = _EDITS - {"pop"} | {"setattr", "print"}  # They return None.


def names_in(code: CodeType) -> Iterator[str]:
    """Yields the globals and attributes that it uses, also in its inner functions."""
    yield from code.co_names
    for inner in code.co_consts:
        yield from names_in(inner) if isinstance(inner, CodeType) else ()


def stores_anything(function: FunctionType) -> bool:
    """Tells whether it assigns to anything but a local variable."""
    return any(step.opname in _STORES for step in dis.get_instructions(function))


def only_observes(hook: FunctionType) -> bool:
    """Tells whether a hook leaves its arguments and the module's result alone, as a logger does."""
    names, steps = set(names_in(hook.__code__)), list(dis.get_instructions(hook))
    if any(name.endswith("_") and not name.startswith("_") for name in names):
        return False
    if any(_is_edit(step) and not _is_of_its_own(step, steps) for step in steps):
        return False
    if hook.__name__ == "<lambda>" and names & _LOGGING:
        return not any("JUMP" in step.opname for step in steps)
    assigned = {step.argval for step in steps if step.opname.startswith("STORE_FAST")}
    given = set(hook.__code__.co_varnames[: hook.__code__.co_argcount]) - assigned
    returned = (before for before, after in pairwise(steps) if after.opname == "RETURN_VALUE")
    return all(
        each.opname == "LOAD_CONST" or (each.opname == "LOAD_FAST" and each.argval in given)
        for each in returned
    )


def _is_edit(step: dis.Instruction) -> bool:
    if step.opname == "BINARY_OP":
        return step.argrepr.endswith("=")
    if step.opname in ("LOAD_METHOD", "LOAD_ATTR"):
        return step.argval in _EDITS
    return step.opname in ("STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")


def _is_of_its_own(edit: dis.Instruction, steps: list[dis.Instruction]) -> bool:
    """Tells whether the target begins with a global, a closure's variable or `self`."""

    def start(step: dis.Instruction) -> object:
        return step.positions and (step.positions.lineno, step.positions.col_offset)

    first = next(step for step in steps if start(step) == start(edit))
    return first.opname in ("LOAD_GLOBAL", "LOAD_DEREF") or first.argval == "self"
