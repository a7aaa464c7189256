"""Where accelerate's hooks keep the forward that they wrap, which is a private place."""

from typing import Any

_KEPT = "_old_forward"


def beneath(wrapper: Any, module: Any, name: str) -> tuple[Any, str] | None:
    """An object and its attribute. `wrapper` was found in the attribute `name`."""
    return (module, _KEPT) if wrapper.__module__ == "accelerate.hooks" and name != _KEPT else None
