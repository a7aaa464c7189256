"""What is known of a transformers model's configuration and hooks, which have private names."""

import sys
from collections.abc import Collection, Iterable
from inspect import getclosurevars
from typing import Any

_RECORDING = "transformers.utils.output_capturing"
_TABLE = "ALL_ATTENTION_FUNCTIONS"
_SDPA, _SDPA_FUNCTION = "transformers.integrations.sdpa_attention", "sdpa_attention_forward"

_MODELS, _ACTIVATIONS = "transformers.models.", "transformers.activations"

FOLLOWED = (_MODELS, f"{_ACTIVATIONS}.", f"{_SDPA}.")

_served: dict[str, None] = {}


def note_served(homes: Iterable[str]) -> None:
    """Takes the Python modules that packages have layers for."""
    _served.update((home, None) for home in homes if home.startswith(_MODELS))


def is_served(kind: type) -> bool:
    """Tells whether a class is of such a model. Others reach code through tables, as experts do."""
    return kind.__module__ in _served or kind.__module__ == _ACTIVATIONS


def is_configuration(value: Any) -> bool:
    home = sys.modules.get("transformers.configuration_utils")
    return home is not None and isinstance(value, home.PretrainedConfig)


def attention_implementation(module: Any) -> str | None:
    """Returns the attention that the module's transformers configuration names, if it has one."""
    config = vars(module).get("config")
    chosen = getattr(config, "_attn_implementation", None)
    return chosen if isinstance(chosen, str) else None


def why_not_sdpa(config: Any) -> str | None:
    """Says why a model with this configuration would not simply call torch's SDPA."""
    if (name := config._attn_implementation) != "sdpa":
        return f"its attention is {name}, and not sdpa"
    tables = [getattr(sys.modules.get(home), _TABLE, None) for home in list(_served)]
    is_stock = all(table[name] is getattr(*sdpa_entry()) for table in tables if table)
    return None if is_stock else "transformers' sdpa attention has been replaced"


def sdpa_entry() -> tuple[Any, str]:
    """Returns the function that attention modules reach through a table, with its module."""
    return sys.modules[_SDPA], _SDPA_FUNCTION


def recorded_by(hook: Any) -> str | None:
    """Names the outputs, such as "attentions", if it is a hook that collects them on request."""
    is_theirs = getattr(hook, "__globals__", {}).get("__name__") == _RECORDING
    return getclosurevars(hook).nonlocals.get("key") if is_theirs else None


def why_recorded(names: Collection[str]) -> str | None:
    """Says which of these outputs this thread's call has asked for."""
    asked = names and sys.modules[_RECORDING]._active_collector.get()
    return next((f"its {name} are asked for" for name in names if name in (asked or ())), None)
