"""For `samebits.patch`: the class that each layer serves, and the code that it stands in for."""

from . import layers
from ._blocks import DIFFUSERS_RMS, attention_layer, block_layer
from ._family import Family
from ._family.timesteps import TIMESTEPS
from .layers import HEADS, HOME, MOD_PARAMS, PERTURBED, PROCESSOR

_NORMS = (
    *(f"{stream}norm{number}" for stream in ("", "audio_") for number in "123"),
    *("audio_to_video_norm", "video_to_audio_norm"),
)

FAMILY = Family(
    (
        block_layer(
            HOME,
            layers.LTX2VideoTransformerBlock,
            DIFFUSERS_RMS,
            _NORMS,
            follows=(
                *("get_mod_params", "scale_shift_table", "video_cross_attn_adaln"),
                *("perturbed_attn", "attn1", "audio_scale_shift_table", "audio_cross_attn_adaln"),
                *("audio_attn1", "cross_attn_adaln", "prompt_scale_shift_table"),
                *("audio_prompt_scale_shift_table", "attn2", "audio_attn2"),
                "video_a2v_cross_attn_scale_shift_table",
                *("audio_a2v_cross_attn_scale_shift_table", "use_a2v_cross_attention"),
                *("audio_to_video_attn", "use_v2a_cross_attention", "video_to_audio_attn", "ff"),
                *("audio_ff", "self.video_cross_attn_adaln", "self.perturbed_attn"),
                *("self.audio_cross_attn_adaln", "self.cross_attn_adaln"),
                *("temb_prompt is not None", "temb_prompt_audio is not None"),
                "use_a2v_cross_attention or use_v2a_cross_attention",
            ),
            skips=(MOD_PARAMS.code,),
            against=MOD_PARAMS.against,
        ),
        attention_layer(
            HOME,
            layers.LTX2Attention,
            (PROCESSOR, PERTURBED),
            HEADS["split"],
            ("norm_q", "norm_k"),
            follows=(
                *("prepare_attention_mask", "heads", "to_gate_logits", "rope_type"),
                *("all_perturbed", "needs_reshape", "encoder_hidden_states is None"),
                *("attention_mask is not None", "attn.to_gate_logits is not None"),
                *("query_rotary_emb is not None", "attn.rope_type == 'interleaved'"),
                *("key_rotary_emb is not None", "attn.rope_type == 'split'"),
                *("all_perturbed is None", "perturbation_mask is not None"),
                "x.ndim != 4 and cos.ndim == 4",
            ),
            skips=(f"{HOME}:apply_interleaved_rotary_emb", f"{HOME}:apply_split_rotary_emb"),
        ),
        TIMESTEPS,
    )
)
