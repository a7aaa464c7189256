"""What the tool takes from diffusers' private names."""

import sys
from typing import Any


def kept_in_float32(model: Any) -> set[str]:
    """The names of the modules and parameters that a load in a half type leaves in float32."""
    return set(model._keep_in_fp32_modules or ())


def use_native_attention(model: Any) -> None:
    """The model's own `set_attention_backend` would change the whole process's default too."""
    for module in model.modules():
        if hasattr(module, "processor"):
            module.processor._attention_backend = "native"


def is_context_parallel(model: Any) -> bool:
    return getattr(model, "_parallel_config", None) is not None


def attention_backend(module: Any) -> str | None:
    """None unless the module is one of diffusers' attentions."""
    dispatch = sys.modules.get("diffusers.models.attention_dispatch")
    processor: Any = getattr(module, "processor", None)
    if dispatch is None or not hasattr(processor, "_attention_backend"):
        return None
    chosen = processor._attention_backend
    chosen = chosen or dispatch._AttentionBackendRegistry.get_active_backend()[0]
    return str(getattr(chosen, "value", chosen))
