"""What traces take from transformers' private names."""

from typing import Any


def attention_implementation(module: Any) -> str | None:
    """Returns the attention that the module's transformers configuration names, if it has one."""
    config = vars(module).get("config")
    chosen = getattr(config, "_attn_implementation", None)
    return chosen if isinstance(chosen, str) else None
