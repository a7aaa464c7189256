"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

import sys
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from ._steps import (
    PROJECTIONS,
    SILU,
    Call,
    attend,
    layer,
    linears,
    project,
    project_each,
    project_out,
    projected,
)
from ._steps.feed_forwards import gated_halves, plain_shells, shell_parts
from ._steps.linears import is_ready
from ._steps.projections import launched
from ._steps.timesteps import Timesteps as Timesteps
from .indexed import GATES, NORM, gate_residual, norm_modulate
from .orders import Tables
from .rotation import HOME, QUERIES_AND_KEYS, norm_rotate

SWIGLU = replace(SILU, op="swiglu")


def _in_refiner(parent: nn.Module) -> str | None:
    """Looks at all of the parent's classes, since FSDP2 adds one."""
    refines = any(kind.__name__ == "MiniMaxH3TokenRefinerBlock" for kind in type(parent).__mro__)
    return "it has no rotary embedding to fuse with its norms" if refines else None


def _feed_forward(call: Call, module: Any, x: Tensor) -> Any:
    """Calls the SwiGLU, which has a layer, and then makes the last projection a step."""
    ((swiglu, projection),) = plain_shells(call, module)
    return module(x) if swiglu is None else project_each(call, swiglu(x), projection)[0]


@layer(HOME, {"norm1": NORM, "norm2": NORM, "gates": GATES, **shell_parts("ff")}, has_atomics=True)
def MiniMaxH3TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    temb: Tensor,
    adaln_indices: Tensor,
    rotary_emb: Tables,
    attention_mask: Tensor | None = None,
) -> Any:
    x, rows = hidden_states, adaln_indices
    shift, scale, gate, ff_shift, ff_scale, ff_gate = self.adaln_proj(temb)
    branch = norm_modulate(call, self.norm1, x, shift, scale, rows)
    x = gate_residual(call, x, self.attn(branch, rotary_emb, attention_mask), gate, rows)
    branch = norm_modulate(call, self.norm2, x, ff_shift, ff_scale, rows)
    return gate_residual(call, x, _feed_forward(call, self.ff, branch), ff_gate, rows)


@layer(
    HOME,
    {"norm_q": QUERIES_AND_KEYS, "norm_k": QUERIES_AND_KEYS, **PROJECTIONS},
    has_atomics=True,
    processors=(f"{HOME}:MiniMaxH3AttnProcessor",),
    no_gain=_in_refiner,
)
def MiniMaxH3Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    rotary_emb: Tables | None = None,
    attention_mask: Tensor | None = None,
) -> Any:
    q, k, v = projected(call, self, hidden_states)
    q, k = norm_rotate(call, self, q, k, rotary_emb)
    attended = attend(call, self, q, k, v, attention_mask, context=rotary_emb)
    return project_out(call, self, attended)


@layer(HOME, {"norm": NORM}, calls=("get_parameter_dtype",), has_atomics=True)
def MiniMaxH3AdaLayerNormOut(
    self: Any, call: Call, hidden_states: Tensor, temb: Tensor, timestep_indices: Tensor
) -> Any:
    dtype = sys.modules[HOME].get_parameter_dtype(self.linear)
    shift, scale = self.linear(nn.functional.silu(temb).to(dtype)).chunk(2, dim=-1)
    return norm_modulate(call, self.norm, hidden_states, shift, scale, timestep_indices)


@layer("diffusers.models.activations", {"activation": SWIGLU, **linears("proj")})
def SwiGLU(self: Any, call: Call, hidden_states: Tensor) -> Any:
    whole = {"module": self.proj, "input": hidden_states}
    is_fusable = is_ready(call, whole) and SWIGLU.may_skip(call, self.activation)
    if is_fusable and launched(call, fused := gated_halves(whole, SWIGLU.formula, gate=1)):
        return fused["result"]
    (both,) = project(call, whole)
    if SWIGLU.why_not(call, self, self.activation, both):
        value, gate = both.chunk(2, dim=-1)
        return value * self.activation(gate)
    return call.ops[SWIGLU.op].swiglu(both)
