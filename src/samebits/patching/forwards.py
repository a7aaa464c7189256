"""Where a module's own forward is, under the hooks that diffusers and accelerate wrap it in.

Both keep it in private places, so all knowledge of those is in this file.
"""

import inspect
from dataclasses import dataclass
from functools import partial
from types import MethodType
from typing import Any

_KERNEL_MODULES = "_minimax_h3_"  # How the id of each build of the layers begins.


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
        on_module = self.holder is self.module and self.name == "forward"
        if on_module and function is type(self.module).forward:
            vars(self.module).pop("forward", None)
        else:
            setattr(self.holder, self.name, MethodType(function, self.module))


def innermost(module: Any) -> Slot | None:
    """None if something that is not known here has wrapped the forward."""
    holder, name = module, "forward"
    while True:
        forward = getattr(holder, name, None)
        if isinstance(forward, MethodType) and forward.__self__ is module:
            return Slot(module, holder, name)
        wrapper = forward.func if isinstance(forward, partial) else None
        origin = getattr(wrapper, "__module__", None)
        if origin == "accelerate.hooks" and name != "_old_forward":
            holder, name = module, "_old_forward"
        elif wrapper and origin == "diffusers.hooks.hooks":
            holder = inspect.getclosurevars(wrapper).nonlocals.get("function_reference")
            replaced = getattr(holder, "original_forward", None) is not None
            name = "original_forward" if replaced else "forward"
        else:
            return None


def is_ours(function: Any) -> bool:
    return defined_in(function).startswith(_KERNEL_MODULES)


def defined_in(function: Any) -> str:
    """Not `__module__`, which functools.wraps copies to a wrapper."""
    return str(getattr(function, "__globals__", {}).get("__name__"))
