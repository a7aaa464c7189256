"""What is known of peft's layers, which keep their state in plain and private attributes."""

from typing import Any

LORA_LINEAR = "peft.tuners.lora.layer:Linear"
MARK = "merged_adapters"  # An attribute of each of its layers.
ZERO_AT_FIRST = "lora_B"  # The attribute of a LoRA's second matrices.

# What runs in a call of a plain LoRA layer, and no longer does once a step has taken it apart.
SKIPPED = (
    f"{LORA_LINEAR}.forward",
    f"{LORA_LINEAR}._check_forward_args",
    "torch.nn.modules.linear:Identity.forward",
    "torch.nn.modules.dropout:Dropout.forward",
    "torch.nn.functional:dropout",
)
# The digest of that code's operations in each release that `active_adapters` was written for.
KNOWN_CODE = {"a8a2415904ed2323": "0.18 to 0.22"}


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


def active_adapters(layer: Any) -> list[tuple[Any, Any, Any, float]] | str:
    """Lists the dropout, A, B and scaling of each term that a call of a LoRA layer would add.

    Returns a reason if the call would do anything else.
    """
    own = layer.__dict__
    if "_check_forward_args" in own:
        return "it has its own _check_forward_args"
    if layer.merged:
        return "its next call unmerges its adapters" if layer.disable_adapters else []
    if layer.disable_adapters:
        return []
    found, tables = [], own["_modules"]
    dropouts, downs, ups = (tables[n]._modules for n in ("lora_dropout", "lora_A", "lora_B"))
    for name in layer.active_adapters:
        if name not in downs:
            continue
        if name in own["lora_variant"]:
            return f"its adapter {name} is a variant of LoRA, such as DoRA"
        if type(scaling := own["scaling"][name]) not in (int, float):
            return f"the scale of its adapter {name} is not a plain number"
        found.append((dropouts[name], downs[name], ups[name], scaling))
    return found


def base_and_cast(layer: Any) -> tuple[Any, Any]:
    """Returns the module that a LoRA layer wraps, and its method that casts an adapter's input."""
    return layer.base_layer, layer._cast_input_dtype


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
