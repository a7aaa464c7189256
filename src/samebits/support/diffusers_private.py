"""What the specs of models take from diffusers' private names."""

from typing import Any


def kept_in_float32(model: Any) -> set[str]:
    """The names of the modules and parameters that a load in a half type leaves in float32."""
    return set(model._keep_in_fp32_modules or ())


def use_native_attention(model: Any) -> None:
    """The model's own `set_attention_backend` would change the whole process's default too."""
    for module in model.modules():
        if hasattr(module, "processor"):
            module.processor._attention_backend = "native"
