"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from . import layers
from ._blocks import FLOAT_LAYER, attention_layer, block_layer
from ._family import Family
from .layers import HEADS, HOME, PROCESSOR

FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.WanTransformerBlock,
            FLOAT_LAYER,
            ("norm1", "norm2", "norm3"),
            follows=("scale_shift_table", "attn1", "attn2", "ffn", "temb.ndim == 4"),
        ),
        attention_layer(
            HOME,
            layers.WanAttention,
            (PROCESSOR,),
            HEADS,
            ("norm_q", "norm_k", "norm_added_k"),
            follows=(
                *("add_k_proj", "heads", "fused_projections", "is_cross_attention", "to_qkv"),
                *("to_kv", "to_added_kv", "add_v_proj", "attn.add_k_proj is not None"),
                *("rotary_emb is not None", "encoder_hidden_states_img is not None"),
                *("encoder_hidden_states is None", "hidden_states_img is not None"),
                *("attn.fused_projections", "not attn.is_cross_attention"),
            ),
            skips=(f"{HOME}:_get_qkv_projections", f"{HOME}:_get_added_kv_projections"),
        ),
    )
)
