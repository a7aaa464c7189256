"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from . import layers
from ._blocks import GELU, LAYER, adaptive_norms, attention_layer, block_layer, joint
from ._family import Family
from ._family.timesteps import TIMESTEPS
from .layers import HEADS, HOME, PROCESSOR

FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.FluxTransformerBlock,
            LAYER,
            ("norm2", "norm2_context"),
            follows=(
                *("norm1", "norm1_context", "attn", "ff", "ff_context"),
                *("joint_attention_kwargs or {}", "len(attention_outputs) == 2"),
                *("len(attention_outputs) == 3", "encoder_hidden_states.dtype == torch.float16"),
            ),
        ),
        block_layer(
            HOME,
            layers.FluxSingleTransformerBlock,
            LAYER,
            (),
            follows=(
                *("norm", "act_mlp", "proj_mlp", "attn", "proj_out"),
                *("joint_attention_kwargs or {}", "hidden_states.dtype == torch.float16"),
            ),
            activated=(GELU, "act_mlp"),
        ),
        attention_layer(
            HOME,
            layers.FluxAttention,
            (PROCESSOR,),
            HEADS,
            joint.NORMS,
            follows=(
                *joint.FLUX_FOLLOWS,
                "k not in attn_parameters and k not in quiet_attn_parameters",
            ),
            skips=joint.flux_code(HOME),
        ),
        adaptive_norms.ZERO,
        adaptive_norms.ZERO_SINGLE,
        adaptive_norms.CONTINUOUS,
        TIMESTEPS,
    )
)
