"""The public functions."""

from dataclasses import dataclass
from typing import Any

from . import layers

_LAYERS = {
    "RMSNorm": "RMSNorm",
    "SwiGLUMLP": "GatedMLP",
    "GeGLUMLP": "GatedMLP",
    "rotary_pos_emb": "apply_rotary_transformers",
}
_LEFT = "SiLU", "GeluTanh"  # `kernels` would warn of each module whose hook a mapping lacks.


@dataclass(frozen=True)
class _Loaded:
    """A repository as `kernels` takes it. Its own would look for the three ops on a hub."""

    layer_name: str

    def load(self) -> Any:
        return getattr(layers, self.layer_name)


def mapping() -> dict[str, dict[str, Any]]:
    """Returns this build's layers by the names of their hooks, for `kernels.use_kernel_mapping`."""
    ours = {hook: dict.fromkeys(("cpu", "cuda"), _Loaded(name)) for hook, name in _LAYERS.items()}
    return ours | {hook: {} for hook in _LEFT}


def report(*, clear: bool = False) -> list[str]:
    """Lists what each class of norm and MLP has run so far, and why if it was its own code.

    With `clear`, the next report starts afresh.
    """
    outcomes = list(layers.OUTCOMES)
    if clear:
        layers.OUTCOMES.clear()
    return [f"{name}: stock, since {why}" if why else f"{name}: samebits" for name, why in outcomes]
