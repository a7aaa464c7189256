"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from typing import Any

from . import layers
from ._blocks import LAYER, adaptive_norms, attention_layer, block_layer, joint
from ._blocks.describe import GENERIC
from ._family import Family
from .layers import EMBEDDINGS, HEADS, HOME, PROCESSOR


def _in_refiner(parent: Any) -> str | None:
    """By the parent's classes, of which FSDP2 adds one."""
    refines = any("TokenRefiner" in kind.__name__ for kind in type(parent).__mro__)
    return "it has no norm and no rotary embedding" if refines else None


FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.HunyuanVideo15TransformerBlock,
            LAYER,
            ("norm2", "norm2_context"),
            follows=("norm1", "norm1_context", "attn", "ff", "ff_context"),
        ),
        attention_layer(
            GENERIC,
            layers.Attention,
            (PROCESSOR,),
            HEADS,
            joint.NORMS,
            follows=(
                *joint.TEXT_PROJECTIONS,
                *joint.ROTARY_FOLLOWS,
                *("heads", "k not in attn_parameters and k not in quiet_attn_parameters"),
                *("image_rotary_emb is not None", "encoder_hidden_states is not None"),
                *("attn.norm_added_q is not None", "attn.norm_added_k is not None"),
                *("getattr(attn, 'to_out', None) is not None", "getattr(attn, 'to_out', None)"),
                "getattr(attn, 'to_add_out', None) is not None",
                "getattr(attn, 'to_add_out', None)",
            ),
            skips=(f"{EMBEDDINGS}:apply_rotary_emb",),
            no_gain=_in_refiner,
            left_as_stock=(f"{GENERIC}:AttnProcessor2_0",),
        ),
        adaptive_norms.ZERO,
        adaptive_norms.CONTINUOUS,
    )
)
