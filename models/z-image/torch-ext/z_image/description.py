"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from . import layers
from ._blocks import DIFFUSERS_RMS, SILU, activation_layer, attention_layer, block_layer
from ._blocks.describe import GENERIC
from ._family import Family, Timestep
from .layers import GATING, HEADS, HOME, PROCESSOR

FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.ZImageTransformerBlock,
            DIFFUSERS_RMS,
            ("attention_norm1", "attention_norm2", "ffn_norm1", "ffn_norm2"),
            follows=(
                *("modulation", "adaLN_modulation", "attention", "feed_forward"),
                *("self.modulation", "noise_mask is not None"),
            ),
            gates=False,
        ),
        attention_layer(
            GENERIC,
            layers.Attention,
            (PROCESSOR,),
            HEADS,
            ("norm_q", "norm_k"),
            follows=(
                *("heads", "k not in attn_parameters and k not in quiet_attn_parameters"),
                *("attn.norm_q is not None", "attn.norm_k is not None", "freqs_cis is not None"),
                "attention_mask is not None and attention_mask.ndim == 2",
                "len(attn.to_out) > 1",
            ),
        ),
        activation_layer(
            HOME,
            layers.FeedForward,
            (SILU, ""),
            follows=("w2", "_forward_silu_gating", "w1", "w3"),
            skips=(GATING.code,),
            against=GATING.against,
        ),
    ),
    timestep=Timestep("t", rises=True),
)
