"""What is known of peft's layers, which keep their state in plain and private attributes."""

from typing import Any

LORA_LINEAR = "peft.tuners.lora.layer:Linear"
MARK = "merged_adapters"  # An attribute of each of its layers.
ZERO_AT_FIRST = "lora_B"  # The attribute of a LoRA's second matrices.


def is_adapted(module: Any) -> bool:
    """Tells whether it is one of peft's layers."""
    return MARK in module.__dict__


def adapters_in(layer: Any) -> list[Any]:
    """Returns the children of one of peft's layers, but for the layer that it wraps."""
    return [child for name, child in layer.named_children() if name != "base_layer"]


def adapter_state(layer: Any) -> str:
    """Describes which adapters of a layer are active, disabled or merged."""
    names = "_active_adapter", "_disable_adapters", "merged_adapters"
    return str([vars(layer).get(name) for name in names])


def is_plain_lora(layer: Any) -> bool:
    """Tells whether a LoRA layer only calls its Linears, and has one scale for all samples."""
    own = layer.__dict__
    scales = own["scaling"].values()
    return not own.get("lora_variant") and all(isinstance(each, int | float) for each in scales)


def describe_adapters(module: Any) -> str | None:
    """Describes the adapters of one of peft's layers."""
    if not is_adapted(module):
        return None
    if module.disable_adapters:
        return "disabled"
    state = "merged" if module.merged_adapters else "not merged"
    scaling = getattr(module, "scaling", {})
    names = module.merged_adapters or module.active_adapters
    named = (f"{name} at scale {scaling[name]}" if name in scaling else name for name in names)
    return f"{state} ({', '.join(named)})"
