"""All that the layers take from diffusers' private names."""

import sys
from typing import Any

_DISPATCH = "diffusers.models.attention_dispatch"
NATIVE_BACKEND = f"{_DISPATCH}:_native_attention"
PROCESSOR_ATTRIBUTES = ("processor", "_attention_backend", "_parallel_config")


def dispatch_options(processor: Any) -> dict[str, Any]:
    """What a stock processor passes to `dispatch_attention_fn`. The generic ones have neither."""
    return {
        "backend": getattr(processor, "_attention_backend", None),
        "parallel_config": getattr(processor, "_parallel_config", None),
    }


def against_native_backend(processor: Any) -> str | None:
    dispatch = sys.modules[_DISPATCH]
    registry, chosen = dispatch._AttentionBackendRegistry, dispatch_options(processor)["backend"]
    chosen = registry.get_active_backend()[0] if chosen is None else chosen
    if (name := getattr(chosen, "value", chosen)) != "native":
        return f"its attention backend is {name}, and not native"
    if registry._backends[dispatch.AttentionBackendName.NATIVE] is not dispatch._native_attention:
        return "diffusers' native attention backend has been replaced"
    return None
