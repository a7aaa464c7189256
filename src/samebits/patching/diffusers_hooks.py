"""What diffusers' hooks keep in private places: the forward that they wrap, and their state."""

import inspect
from collections.abc import Iterable
from typing import Any


def beneath(wrapper: Any, module: Any, name: str) -> tuple[Any, str] | None:
    """An object and its attribute."""
    if wrapper.__module__ != "diffusers.hooks.hooks":
        return None
    holder = inspect.getclosurevars(wrapper).nonlocals.get("function_reference")
    replaced = getattr(holder, "original_forward", None) is not None
    return holder, "original_forward" if replaced else "forward"


def stateful(modules: Iterable[Any]) -> list[str]:
    """The names of their hooks that carry something from one call to the next, as caches do."""
    registries = [m._diffusers_hook for m in modules if "_diffusers_hook" in m.__dict__]
    return [name for each in registries for name, hook in each.hooks.items() if hook._is_stateful]
