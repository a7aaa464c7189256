"""Each fusion, and beside it a function that says why a call cannot have it."""

from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from ._dependencies import activations, norms
from ._formulas import activation_of, formula_of, gated_mlp, llama_norm
from ._guards import why_not_now, why_not_rows, why_not_skipping
from ._trial import ROWS, why_not_equal

_UNKNOWN = "its forward is not a known formula"
_MOST_ROWS = 4096  # Of a norm's trial. CUDA's `mean` has one order from 512 rows on.


def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    """Runs Llama's norm, which rounds where diffusers' does: before the weight, and after it."""
    rows = x.view(1, -1, x.shape[-1])
    out: Tensor = norms.norm_modulate(rows, eps=eps, norm="diffusers_rms", weight=weight)
    return out.view(x.shape)


def why_not_norm(module: Any, x: Tensor) -> str | None:
    if formula_of(module) is not llama_norm:
        return _UNKNOWN
    weight, eps = module.weight, module.variance_epsilon
    if reason := why_not_now(x, weight) or why_not_rows(x, weight, norms.COLUMNS):
        return reason
    if weight.shape != x.shape[-1:] or type(eps) is not float:
        return "it has no weight for each column, or its epsilon is no float"
    if (width := x.shape[-1]) > norms.MAX_WIDTH:
        return f"the width is over {norms.MAX_WIDTH}"
    # CUDA's `mean` deals a row to more threads with each halving of the number of rows.
    rows = 2 ** (min(x.numel() // width, _MOST_ROWS).bit_length() - 1)
    return why_not_equal(norm, _stock_norm, x, ((rows, width), (width,)), eps)


def _stock_norm(x: Tensor, weight: Tensor, eps: float) -> Any:
    return llama_norm(SimpleNamespace(weight=weight, variance_epsilon=eps), x)


def gating(gate: Tensor, value: Tensor, activation: str | None) -> Tensor:
    shape = 1, -1, gate.shape[-1]
    rows = gate.view(shape), value.view(shape)
    out: Tensor = activations.gated_activation(*rows, activation=activation)
    return out.view(gate.shape)


def why_not_mlp(module: Any) -> str | None:
    """Says why the activation cannot wait until both projections have run."""
    if formula_of(module) is not gated_mlp:
        return _UNKNOWN
    if not isinstance(module.act_fn, nn.Module) or activation_of(module.act_fn) is None:
        return "its activation is neither SiLU nor the GELU of tanh"
    return why_not_skipping(module.act_fn)


def why_not_gating(gate: Tensor, value: Tensor, act_fn: nn.Module) -> str | None:
    if reason := why_not_now(gate, value) or why_not_rows(gate, value, activations.COLUMNS):
        return reason
    if gate.shape != value.shape:
        return "its projections differ in shape"
    shapes = ((ROWS, gate.shape[-1]),) * 2
    return why_not_equal(gating, _stock_gating, gate, shapes, activation_of(act_fn))


def _stock_gating(gate: Tensor, value: Tensor, activation: str) -> Tensor:
    is_silu = activation == "silu"
    return (functional.silu(gate) if is_silu else functional.gelu(gate, approximate="tanh")) * value
