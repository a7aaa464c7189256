"""What the tool takes from peft's private names."""

from typing import Any


def adapter_state(layer: Any) -> str:
    """Which adapters of one of peft's layers are active, disabled or merged."""
    names = "_active_adapter", "_disable_adapters", "merged_adapters"
    return str([vars(layer).get(name) for name in names])
