"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from typing import Any

from torch import Tensor

from . import fusions, layers
from ._family import Layer, Plan
from ._family.attention import SDPA
from ._family.diffusers_private import PROCESSOR_ATTRIBUTES
from ._family.guards import against_processor
from ._family.stock_code import RMS_NORM, SILU
from ._family.timesteps import TIMESTEPS
from .layers import H3, PROCESSOR
from .norms import norms_widen
from .temporal import TemporalFamily

Reasons = dict[str, str | None]


def _block_parts(block: Any, plan: Plan, x: Tensor) -> Reasons:
    return {
        "norm1": fusions.against_norm_modulate(plan, block.norm1, x),
        "norm2": fusions.against_norm_modulate(plan, block.norm2, x),
        "gates": fusions.against_gate_residual(plan, x.float() if norms_widen(x) else x, x, x),
    }


def _attention_parts(attention: Any, plan: Plan, x: Tensor) -> Reasons:
    norms = fusions.against_norm_rotate(plan, attention, x, x, x, x)
    return {"processor": against_processor(attention, PROCESSOR), "norm_q": norms, "norm_k": norms}


def _in_refiner(parent: Any) -> str | None:
    """By the parent's classes, of which FSDP2 adds one."""
    refines = any(kind.__name__ == "MiniMaxH3TokenRefinerBlock" for kind in type(parent).__mro__)
    return "it has no rotary embedding to fuse with its norms" if refines else None


FAMILY = TemporalFamily(
    (
        Layer(
            f"{H3}:MiniMaxH3TransformerBlock",
            layers.MiniMaxH3TransformerBlock.forward,
            skips=RMS_NORM,
            follows=("adaln_proj", "norm1", "attn", "norm2", "ff"),
            fusions=(fusions.NORM_MODULATE, fusions.GATE_RESIDUAL),
            parts=_block_parts,
            has_atomics=True,
        ),
        Layer(
            f"{H3}:MiniMaxH3Attention",
            layers.MiniMaxH3Attention.forward,
            skips=(f"{H3}:_apply_rotary_emb", *RMS_NORM),
            follows=(
                *("to_q", "to_k", "to_v", "to_qkv", "norm_q", "norm_k", "to_out", "head_dim"),
                *("fused_projections", "attn.fused_projections", "rotary_emb is not None"),
                *PROCESSOR_ATTRIBUTES,
            ),
            fusions=(fusions.NORM_ROTATE, SDPA),
            parts=_attention_parts,
            has_atomics=True,
            processor=PROCESSOR,
            no_gain=_in_refiner,
        ),
        Layer(
            f"{H3}:MiniMaxH3AdaLayerNormOut",
            layers.MiniMaxH3AdaLayerNormOut.forward,
            skips=RMS_NORM,
            follows=("linear", "norm"),
            fusions=(fusions.NORM_MODULATE,),
            parts=lambda out, plan, x: {"norm": fusions.against_norm_modulate(plan, out.norm, x)},
            has_atomics=True,
        ),
        Layer(
            "diffusers.models.activations:SwiGLU",
            layers.SwiGLU.forward,
            skips=SILU,
            follows=("proj", "activation"),
            fusions=(fusions.SWIGLU,),
            parts=lambda ff, plan, x: {
                "activation": fusions.against_swiglu(plan, ff.activation, x)
            },
        ),
        TIMESTEPS,
    )
)
