"""Lets a kernel's dataclasses go to another process, which could not import their module."""

import copyreg
import dataclasses
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any


def make_picklable(module: ModuleType, load: Callable[[], ModuleType]) -> None:
    """Registers the kernel's dataclasses. `load` can be pickled, and gives the kernel anew."""
    for name, kind in vars(module).items():
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            copyreg.pickle(kind, partial(_reduce, module.__name__, load, name))


def _reduce(module: str, load: Callable[[], ModuleType], name: str, value: Any) -> Any:
    fields = {
        each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init
    }
    return rebuild, (module, load, name, fields)


def rebuild(module: str, load: Callable[[], ModuleType], name: str, fields: dict[str, Any]) -> Any:
    """Unpickles a dataclass. Pickles name this function, so it keeps its place."""
    return getattr(sys.modules.get(module) or load(), name)(**fields)
