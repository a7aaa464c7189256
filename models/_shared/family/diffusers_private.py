"""All that the layers take from diffusers' private names."""

import sys
from typing import Any

_DISPATCH = "diffusers.models.attention_dispatch"
_HELPERS = ("_maybe_pack_kv_for_rocm_sdpa",)  # From diffusers 0.44 on.
NATIVE_ON_A_SHARE = f"{_DISPATCH}:_native_attention_forward_op"  # Of the heads, under Ulysses.
PROCESSOR_ATTRIBUTES = ("processor", "_attention_backend", "_parallel_config")


def native_backend() -> list[str]:
    """Its function, and those that this calls on its way to torch's SDPA."""
    helpers = [name for name in _HELPERS if hasattr(sys.modules.get(_DISPATCH), name)]
    return [f"{_DISPATCH}:{name}" for name in ("_native_attention", *helpers)]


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


def is_divided(model: Any) -> bool:
    """Whether the whole model divides its rows among ranks."""
    return getattr(model._parallel_config, "context_parallel_config", None) is not None


def trading_rows_for_heads(config: Any, forward: Any, backward: Any, *tensors: Any) -> Any:
    return sys.modules[_DISPATCH]._templated_context_parallel_attention(
        *tensors, forward_op=forward, backward_op=backward, _parallel_config=config
    )
