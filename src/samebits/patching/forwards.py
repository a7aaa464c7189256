"""Where a module's own forward is, under the hooks that other libraries wrap it in."""

from dataclasses import dataclass
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from . import accelerate_hooks, diffusers_hooks

PLAN = "_samebits_plan"  # The attribute of a swapped module in which its layer looks for orders.

_HOSTS = (accelerate_hooks, diffusers_hooks)
_layers: set[Any] = set()


@dataclass(frozen=True)
class Slot:
    """The attribute that holds a module's innermost forward, a method bound to that module."""

    module: Any
    holder: Any
    name: str

    @property
    def function(self) -> Any:
        return getattr(self.holder, self.name).__func__

    def put(self, function: Any) -> None:
        is_stock = function is type(self.module).forward
        if is_stock and self.holder is self.module and self.name == "forward":
            vars(self.module).pop("forward", None)
        else:
            setattr(self.holder, self.name, MethodType(function, self.module))

    def put_layer(self, function: Any) -> None:
        _layers.add(function)
        self.put(function)


def innermost(module: Any) -> Slot | None:
    """None if something that is not known here has wrapped the forward."""
    holder, name = module, "forward"
    while True:
        forward = getattr(holder, name, None)
        if isinstance(forward, MethodType) and forward.__self__ is module:
            return Slot(module, holder, name)
        if not (isinstance(forward, partial) and isinstance(forward.func, FunctionType)):
            return None
        places = [host.beneath(forward.func, module, name) for host in _HOSTS]
        if not any(places):
            return None
        holder, name = next(filter(None, places))


def is_ours(function: Any) -> bool:
    return isinstance(function, FunctionType) and function in _layers


def plan_on(module: Any) -> Any:
    """None for a module that is not patched."""
    return vars(module).get(PLAN)
