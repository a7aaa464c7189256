"""What diffusers' hooks keep in private places: the forward that they wrap, and their state."""

import inspect
from typing import Any


def beneath(wrapper: Any, module: Any, name: str) -> tuple[Any, str] | None:
    """An object and its attribute."""
    if wrapper.__module__ != "diffusers.hooks.hooks":
        return None
    holder = inspect.getclosurevars(wrapper).nonlocals.get("function_reference")
    replaced = getattr(holder, "original_forward", None) is not None
    return holder, "original_forward" if replaced else "forward"


def stateful(module: Any) -> list[str]:
    """The names of its hooks that carry something from one call to the next, as caches do."""
    hooks = getattr(vars(module).get("_diffusers_hook"), "hooks", {})
    return [name for name, hook in hooks.items() if hook._is_stateful]
