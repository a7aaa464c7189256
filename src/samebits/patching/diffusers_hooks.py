"""Where diffusers' hooks keep the forward that they wrap, which is a private place."""

import inspect
from typing import Any


def beneath(wrapper: Any, module: Any, name: str) -> tuple[Any, str] | None:
    """An object and its attribute."""
    if wrapper.__module__ != "diffusers.hooks.hooks":
        return None
    holder = inspect.getclosurevars(wrapper).nonlocals.get("function_reference")
    replaced = getattr(holder, "original_forward", None) is not None
    return holder, "original_forward" if replaced else "forward"
