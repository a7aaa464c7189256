"""What traces take from transformers' private names."""

from typing import Any


def attention_implementation(module: Any) -> str | None:
    """None unless the module has one of transformers' configurations."""
    config = vars(module).get("config")
    chosen = getattr(config, "_attn_implementation", None)
    return chosen if isinstance(chosen, str) else None
