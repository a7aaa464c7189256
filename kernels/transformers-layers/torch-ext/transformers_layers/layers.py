"""Layers for `kernels.kernelize`, which binds each forward to the model's own module.

Under a compiler each runs the model's own code, which the compiler fuses as it would have.
"""

from typing import Any

from torch import Tensor, nn
from torch.compiler import is_compiling

from . import _fusions
from ._dependencies import rotary
from ._formulas import activation_of
from ._guards import why_not_now

# What has happened to each class of module: None, or why its own code ran.
OUTCOMES: dict[tuple[str, str | None], None] = {}

# Under a compiler, the module that `kernels` makes of a function passes its calls on to the layer.
# With another `self` it runs the function.
_ANOTHER = nn.Module()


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
        return self.down_proj(_gated(self, x))


class apply_rotary_transformers(nn.Module):
    """Stands in for `rotary_pos_emb`, with the rotary op's layer, which knows the formulas."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
    ) -> Any:
        _require_a_model(self, apply_rotary_transformers)
        call = q, k, cos, sin, unsqueeze_dim
        if is_compiling() or why_not_now(q, k, cos, sin):
            is_function = type(self).__name__ == "Func"  # The class that `kernels` makes of one.
            return type(self).forward(_ANOTHER if is_function else self, *call)
        return rotary.layers.apply_rotary_transformers.forward(self, *call)


def _gated(module: Any, x: Tensor) -> Any:
    gate, value = module.gate_proj(x), module.up_proj(x)
    if _noted(module, _fusions.why_not_gating(gate, value, module.act_fn)):
        gate = module.act_fn(gate)  # This frees the projection before the product, as stock does.
        return gate * value
    return _fusions.gating(gate, value, activation_of(module.act_fn))


def _noted(module: nn.Module, reason: str | None) -> str | None:
    OUTCOMES[type(module).__name__, reason] = None
    return reason


def _require_a_model(module: nn.Module, layer: type[nn.Module]) -> None:
    if type(module).forward is layer.forward:
        raise TypeError(f"{layer.__name__} stands in for a model's code; put it in with kernelize")
