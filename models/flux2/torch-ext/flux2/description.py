"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from . import layers
from ._blocks import (
    LAYER,
    SILU,
    activation_layer,
    adaptive_norms,
    attention_layer,
    block_layer,
    joint,
)
from ._family import Family
from ._family.timesteps import TIMESTEPS
from .layers import HEADS, HOME, PARALLEL_PROCESSOR, PROCESSOR

_SPLIT, _SWIGLU = f"{HOME}:Flux2Modulation.split", f"{HOME}:Flux2SwiGLU.forward"

FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.Flux2TransformerBlock,
            LAYER,
            ("norm1", "norm1_context", "norm2", "norm2_context"),
            follows=(
                *("attn", "ff", "ff_context", "joint_attention_kwargs or {}"),
                *("encoder_hidden_states.dtype == torch.float16", "mod.ndim == 2"),
            ),
            skips=(_SPLIT,),
        ),
        block_layer(
            HOME,
            layers.Flux2SingleTransformerBlock,
            LAYER,
            ("norm",),
            follows=(
                *("attn", "split_hidden_states", "encoder_hidden_states is not None"),
                *("joint_attention_kwargs or {}", "hidden_states.dtype == torch.float16"),
                "mod.ndim == 2",
            ),
            skips=(_SPLIT,),
        ),
        attention_layer(
            HOME,
            layers.Flux2Attention,
            (PROCESSOR,),
            HEADS,
            joint.NORMS,
            follows=(*joint.FLUX_FOLLOWS,),
            skips=joint.flux_code(HOME),
        ),
        attention_layer(
            HOME,
            layers.Flux2ParallelSelfAttention,
            (PARALLEL_PROCESSOR,),
            HEADS,
            ("norm_q", "norm_k"),
            follows=(
                *joint.ROTARY_FOLLOWS,
                *("to_qkv_mlp_proj", "inner_dim", "mlp_hidden_dim", "mlp_mult_factor", "head_dim"),
                *("mlp_act_fn", "gate_fn", "image_rotary_emb is not None"),
            ),
            skips=(f"{HOME}:apply_rotary_emb", _SWIGLU),
            activated=(SILU, "mlp_act_fn.gate_fn"),
            against=lambda attention: layers.against_swiglu(attention.mlp_act_fn),
        ),
        activation_layer(
            HOME,
            layers.Flux2FeedForward,
            (SILU, "act_fn.gate_fn"),
            follows=("linear_in", "act_fn", "linear_out", "gate_fn"),
            skips=(_SWIGLU,),
            against=lambda feed_forward: layers.against_swiglu(feed_forward.act_fn),
        ),
        adaptive_norms.CONTINUOUS,
        TIMESTEPS,
    )
)
