"""What is known of a transformers model's configuration and hooks, which have private names."""

import sys
from collections.abc import Collection
from inspect import getclosurevars
from typing import Any

from ..stock.snapshot import home_of

_RECORDING = "transformers.utils.output_capturing"
_SDPA, _SDPA_FUNCTION = "transformers.integrations.sdpa_attention", "sdpa_attention_forward"

# Their modules reach no code through a table but their attention. Others' do, as for experts.
_HOMES = [f"transformers.models.{name}.modeling_{name}" for name in ("qwen3", "qwen2_5_vl")]

MODELS = tuple(f"{home}." for home in (*_HOMES, "transformers.activations"))
FOLLOWED = (*MODELS, f"{_SDPA}.")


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
    stock, homes = getattr(*sdpa_entry()), filter(None, map(sys.modules.get, _HOMES))
    is_stock = all(home.ALL_ATTENTION_FUNCTIONS[name] is stock for home in homes)
    return None if is_stock else "transformers' sdpa attention has been replaced"


def sdpa_entry() -> tuple[Any, str]:
    """Returns the function that attention modules reach through a table, with its module."""
    return sys.modules[_SDPA], _SDPA_FUNCTION


def recorded_by(hook: Any) -> str | None:
    """Names the outputs, such as "attentions", if it is a hook that collects them on request."""
    return getclosurevars(hook).nonlocals.get("key") if home_of(hook) == _RECORDING else None


def why_recorded(names: Collection[str]) -> str | None:
    """Says which of these outputs this thread's call has asked for."""
    asked = names and sys.modules[_RECORDING]._active_collector.get()
    return next((f"its {name} are asked for" for name in names if name in (asked or ())), None)
