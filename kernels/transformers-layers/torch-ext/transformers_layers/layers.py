"""Layers for `kernels.kernelize`, which binds each forward to the model's own module.

Under a compiler each runs the model's own code, which the compiler fuses as it would have.
"""

from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling

from . import _fusions
from ._formulas import activation_of

# What has happened to each class of module: None, or why its own code ran.
OUTCOMES: dict[tuple[str, str | None], None] = {}


class RMSNorm(nn.Module):
    """Stands in for Llama's norm, which transformers calls `RMSNorm`."""

    has_backward = True
    can_torch_compile = True

    def forward(self: Any, hidden_states: Tensor) -> Any:
        _require_a_model(self, RMSNorm)
        if is_compiling() or _noted(self, _fusions.why_not_norm(self, hidden_states)):
            return type(self).forward(self, hidden_states)
        return _fusions.norm(hidden_states, self.weight, self.variance_epsilon)


class GatedMLP(nn.Module):
    """Stands in for Llama's MLP. It calls the three projections, and skips only the activation."""

    has_backward = True
    can_torch_compile = True

    def forward(self: Any, x: Tensor) -> Any:
        _require_a_model(self, GatedMLP)
        if is_compiling() or ((reason := _fusions.why_not_mlp(self)) and _noted(self, reason)):
            return type(self).forward(self, x)
        return self.down_proj(_gated(self, self.gate_proj(x), self.up_proj(x)))


class apply_rotary_transformers(nn.Module):
    """Stands in for the function that transformers calls `rotary_pos_emb`."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
    ) -> Any:
        _require_a_model(self, apply_rotary_transformers)
        call = self, q, k, cos, sin
        if is_compiling() or _noted(self, _fusions.why_not_rotation(*call, axis=unsqueeze_dim)):
            return _fusions.stock_rotation(*call, axis=unsqueeze_dim)
        return _fusions.rotation(*call, axis=unsqueeze_dim)


def _gated(module: Any, gate: Tensor, value: Tensor) -> Any:
    if _noted(module, _fusions.why_not_gating(gate, value, module.act_fn)):
        return module.act_fn(gate) * value
    return _fusions.gating(gate, value, activation_of(module.act_fn))


def _noted(module: nn.Module, reason: str | None) -> str | None:
    kind = type(module)
    is_function = kind.__name__ == "Func"  # What `kernels` calls each class that it makes of one.
    name = f"{kind.__module__.rpartition('.')[2]}'s rotary" if is_function else kind.__name__
    OUTCOMES[name, reason] = None
    return reason


def _require_a_model(module: nn.Module, layer: type[nn.Module]) -> None:
    if type(module).forward is layer.forward:
        raise TypeError(f"{layer.__name__} stands in for a model's code; put it in with kernelize")
