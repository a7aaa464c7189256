"""What is known of accelerate's hooks, which keep the forward that they wrap in a private place."""

from typing import Any

OFFLOADING_HOOKS = {"accelerate.hooks:AlignDevicesHook"}
ATTRIBUTES = {"_hf_hook", "_old_forward", "_original_forward"}  # Those that it gives a module.


def beneath(wrapper: Any, module: Any, name: str) -> tuple[Any, str, Any] | None:
    """Returns the holder and the attribute of what a wrapper in `name` calls, and its hook."""
    if wrapper.__module__ != "accelerate.hooks" or name == "_old_forward":
        return None
    return module, "_old_forward", hook_of(module)


def hook_of(module: Any) -> Any:
    return vars(module).get("_hf_hook")
