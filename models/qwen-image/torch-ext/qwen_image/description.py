"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from . import layers
from ._blocks import LAYER, adaptive_norms, attention_layer, block_layer, joint
from ._blocks.describe import GENERIC
from ._family import Family
from ._family.timesteps import TIMESTEPS
from .layers import HEADS, HOME, MODULATE, PROCESSOR

FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.QwenImageTransformerBlock,
            LAYER,
            ("img_norm1", "img_norm2", "txt_norm1", "txt_norm2"),
            follows=(
                *("img_mod", "zero_cond_t", "txt_mod", "_modulate", "attn", "img_mlp", "txt_mlp"),
                *("self.zero_cond_t", "joint_attention_kwargs or {}"),
                "encoder_hidden_states.dtype == torch.float16",
                *("hidden_states.dtype == torch.float16", "index is not None"),
            ),
            skips=(MODULATE.code,),
            against=MODULATE.against,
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
                *("inner_dim", "heads"),
                "k not in attn_parameters and k not in quiet_attn_parameters",
                *("encoder_hidden_states_mask is not None", "attn.norm_q is not None"),
                *("attn.norm_k is not None", "attn.norm_added_q is not None"),
                *("attn.norm_added_k is not None", "image_rotary_emb is not None"),
                "len(attn.to_out) > 1",
            ),
            skips=(f"{HOME}:apply_rotary_emb_qwen",),
        ),
        adaptive_norms.CONTINUOUS,
        TIMESTEPS,
    )
)
