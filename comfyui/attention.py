"""The node that gives any model our attention, wherever ComfyUI's own would call torch's."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from samebits.switches.attention import load, with_our_attention

from .override import OVERRIDE

_OF_TORCH = "attention_pytorch"  # ComfyUI's other backends have other bytes.


class Attention:
    CATEGORY = "samebits"
    DESCRIPTION = "Runs samebits' attention where it has ComfyUI's own bytes and is faster."
    FUNCTION = "apply"
    RETURN_TYPES = ("MODEL",)

    @classmethod
    def INPUT_TYPES(cls) -> dict[str, dict[str, Any]]:
        return {"required": {"model": ("MODEL",)}}

    def apply(self, model: Any) -> tuple[Any]:
        clone = model.clone()
        options = clone.model_options.setdefault("transformer_options", {})
        earlier = options.get(OVERRIDE)
        if reason := _why_not(model, earlier):
            logging.warning(f"samebits: the model keeps its own attention, since {reason}.")
        elif not isinstance(earlier, _Override):
            load()  # A build that fails does so here, and not in the sampler.
            options[OVERRIDE] = _Override(earlier)
        return (clone,)


@dataclass(frozen=True)
class _Override:
    """Gives every call to the earlier override, with our attention as the backend beneath it."""

    earlier: Callable[..., Any] | None

    def __deepcopy__(self, memo: object) -> "_Override":
        """Returns itself, so that the earlier override is not copied with a model's options."""
        return self

    def __call__(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        backend = _with_ours(func) if getattr(func, "__name__", None) == _OF_TORCH else func
        if self.earlier is None:
            return backend(*args, **kwargs)
        return self.earlier(backend, *args, **kwargs)


def _with_ours(func: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps the backend, and keeps its name for an earlier override to read."""

    def attention_pytorch(*args: Any, **kwargs: Any) -> Any:
        return with_our_attention(func, *args, **kwargs)

    return attention_pytorch


def _why_not(model: Any, earlier: object) -> str | None:
    """Says why the mere presence of our override would change which attention runs."""
    chosen = import_module("comfy.ldm.modules.attention").optimized_attention.__name__
    if chosen != _OF_TORCH:
        return f"ComfyUI runs {chosen}; start it with --use-pytorch-cross-attention for ours"
    if earlier is not None:
        has_own_way = hasattr(earlier, "container_function")
        return "an earlier node has chosen another one" if has_own_way else None
    for module in model.get_model_object("diffusion_model").modules():
        if getattr(getattr(module, "comfy_attention", None), "function", None) is not None:
            return "its checkpoint names one"
    return None
