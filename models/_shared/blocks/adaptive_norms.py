"""Layers for diffusers' adaptive norms, which several families use."""

from typing import Any

from torch import Tensor, nn

from .._family import Plan, plan_of
from .describe import block_layer
from .modulation import Vectors, branch_off, gate_residual, norm_modulate
from .norms import LAYER
from .recompute import recomputing_gelu

_HOME = "diffusers.models.normalization"


def per_sample(vector: Tensor) -> Vectors:
    return Vectors(vector.unsqueeze(1))


def modulate(plan: Plan, norm: Any, x: Tensor, shift: Tensor, scale: Tensor) -> Any:
    """A LayerNorm, with a shift and a scale of (B, width)."""
    return norm_modulate(plan, LAYER, norm, x, per_sample(shift), per_sample(scale))


def after_attention(
    plan: Plan, norm: Any, feed_forward: Any, x: Tensor, attended: Tensor, *vectors: Tensor
) -> Any:
    """The rest of one stream of a block, from the vectors that its AdaLayerNormZero returned."""
    gate, shift, scale, last_gate = vectors
    x = gate_residual(plan, x, attended, per_sample(gate))
    branch, x = branch_off(plan, LAYER, norm, x, per_sample(shift), per_sample(scale))
    branch = recomputing_gelu(feed_forward(branch))
    return gate_residual(plan, x, branch, per_sample(last_gate))


class AdaLayerNormZero(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        x: Tensor,
        timestep: Any = None,
        class_labels: Any = None,
        hidden_dtype: Any = None,
        emb: Any = None,
    ) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self) or self.emb is not None:
            return type(self).forward(self, x, timestep, class_labels, hidden_dtype, emb)
        shift, scale, *others = self.linear(self.silu(emb)).chunk(6, dim=1)
        return modulate(plan, self.norm, x, shift, scale), *others


class AdaLayerNormZeroSingle(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, x: Tensor, emb: Any = None) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self):
            return type(self).forward(self, x, emb)
        shift, scale, gate = self.linear(self.silu(emb)).chunk(3, dim=1)
        return modulate(plan, self.norm, x, shift, scale), gate


class AdaLayerNormContinuous(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(self: Any, x: Tensor, conditioning_embedding: Tensor) -> Any:
        plan = plan_of(self)
        if plan.must_run_stock(self):
            return type(self).forward(self, x, conditioning_embedding)
        scale, shift = self.linear(self.silu(conditioning_embedding).to(x.dtype)).chunk(2, dim=1)
        return modulate(plan, self.norm, x, shift, scale)


ZERO, ZERO_SINGLE, CONTINUOUS = (
    block_layer(
        _HOME,
        layer,
        LAYER,
        ("norm",),
        ("linear", "silu", "emb", "self.emb is not None"),
        gates=False,
    )
    for layer in (AdaLayerNormZero, AdaLayerNormZeroSingle, AdaLayerNormContinuous)
)
