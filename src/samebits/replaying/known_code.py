"""Follows the code that a block runs, to refuse what is not stock and to notice a replacement."""

import sys
from collections.abc import Collection, Iterable
from functools import lru_cache, partial, partialmethod
from inspect import getattr_static, getclosurevars
from itertools import repeat
from operator import attrgetter, is_
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn

from ..hosts import diffusers, peft, transformers_models
from ..hosts.forwards import name_of
from ..stock.snapshot import home_of
from ..support.bytecode import names_in
from ..support.torch_private import hooks_of
from .layout import Unknown

# Their forwards depend on nothing but their arguments and attributes.
_TORCH_MODULES = (
    *(nn.Linear, nn.Conv2d, nn.LayerNorm, nn.RMSNorm, nn.GroupNorm, nn.Identity, nn.Dropout),
    *(nn.SiLU, nn.GELU, nn.Mish, nn.ReLU, nn.Tanh, nn.Sigmoid),
    *(nn.Sequential, nn.ModuleList, nn.ModuleDict, nn.ParameterDict),
)
_FOLLOWED = (
    *(diffusers.MODELS, *transformers_models.FOLLOWED),
    *("peft.tuners.", "torch.nn.functional.", "torch.nn.modules."),
)
_LIBRARIES = {"torch", "diffusers", "transformers", "kernels", "peft"}
_LIBRARIES |= {"numpy", "typing_extensions", "pybind11_builtins"}
_LIBRARIES |= sys.stdlib_module_names - {"unittest", "__main__"}
_ENTRIES = "__call__", "forward"
_code_of = attrgetter("__code__")


def is_known(kind: type) -> bool:
    """Tells whether it is a class of modules or processors that a graph can stand in for."""
    if kind.__module__.startswith(diffusers.MODELS) or transformers_models.is_served(kind):
        return True
    return kind in _TORCH_MODULES or name_of(kind) == peft.LORA_LINEAR


class KnownCode:
    """All the functions that these classes' calls reach by name, as they are now."""

    def __init__(self, kinds: Collection[type], functions: Iterable[Any]) -> None:
        self._found: set[tuple[Any, str]] = set()
        self._wrapping: set[nn.Module] = set()  # As kernels makes of a function that it may swap.
        self._followed: set[tuple[FunctionType, type | None]] = set()
        for kind in kinds:
            for name in _ENTRIES:
                self._look_up(kind, name, (), kind)
        for function in functions:
            self._follow(function, None, "a function")
        entries = diffusers.native_entries()
        if any(map(transformers_models.is_served, kinds)):
            entries.append(transformers_models.sdpa_entry())
        for owner, name in entries:
            self._look_up(owner, name, (), None)
        self._owners, self._names = zip(*self._found, strict=True)
        self._values = list(map(getattr, self._owners, self._names, repeat(None)))
        self._functions = list({function for function, _ in self._followed})
        self._code = list(map(_code_of, self._functions))

    def holds(self) -> bool:
        now = map(getattr, self._owners, self._names, repeat(None))
        is_same = all(map(is_, now, self._values)) and all(map(_only_calls, self._wrapping))
        return is_same and all(map(is_, map(_code_of, self._functions), self._code))

    def _look_up(self, owner: Any, name: str, names: Iterable[str], kind: type | None) -> None:
        """Keeps an attribute, and follows it. In one of torch's modules it looks up `names`."""
        value = getattr_static(owner, name, None)
        if value is not None and getattr(owner, name, None) is value:  # Or it is made anew.
            self._found.add((owner, name))
        if isinstance(value, ModuleType) and value.__name__.partition(".")[0] == "torch":
            others = set(names) - {name}
            for each in others.intersection(vars(value)):
                self._look_up(value, each, others, None)
        elif isinstance(value, property):
            self._follow(value.fget, kind, name)
        elif callable(value) or isinstance(value, classmethod):
            self._follow(value, kind, name)
        elif isinstance(value, partialmethod) or (name in _ENTRIES and owner is kind and value):
            raise Unknown(f"{name} is a {type(value).__name__}, and not stock")

    def _follow(self, value: Any, kind: type | None, name: str) -> None:
        value = value.func if isinstance(value, partial) else getattr(value, "__func__", value)
        is_function = isinstance(value, FunctionType)
        maker = value if isinstance(value, type) else type(value)
        home = home_of(value) if is_function else maker.__module__
        if home.partition(".")[0] not in _LIBRARIES:
            raise Unknown(f"{name} is {home}'s, and not stock")
        if isinstance(value, nn.Module):
            if not _only_calls(value):
                raise Unknown(f"{name} has hooks, or another kernel")
            self._wrapping.add(value)
            self._look_up(type(value), "forward", (), None)
        if not is_function or (value, kind) in self._followed:
            return
        self._followed.add((value, kind))
        enclosed = getclosurevars(value).nonlocals.values() if home.startswith("kernels.") else ()
        for wrapped in filter(callable, (vars(value).get("__wrapped__"), *enclosed)):
            self._follow(wrapped, kind, name)
        if f"{home}.".startswith(_FOLLOWED) and home in sys.modules:
            names = set(names_in(value.__code__))
            for each in names:
                self._look_up(sys.modules[home], each, names, None)
                self._look_up(Tensor, each, (), None)
                if kind is not None:
                    self._look_up(kind, each, (), kind)


def code_of(kinds: frozenset[type], functions: frozenset[Any]) -> KnownCode:
    """Returns it as it is now. Blocks of one make share it."""
    if not _code(kinds, functions).holds():
        _code.cache_clear()
    return _code(kinds, functions)


_code = lru_cache(maxsize=32)(KnownCode)


def _only_calls(module: nn.Module) -> bool:
    return "forward" not in vars(module) and not hooks_of(module)
