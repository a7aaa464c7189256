"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

import sys
from typing import Any

import torch
from torch import Tensor

from ._steps import (
    DIFFUSERS_RMS,
    GATES,
    PROJECTIONS,
    RMS,
    Call,
    Heads,
    Vectors,
    added,
    attend,
    deferred,
    feed_forward_parts,
    feed_forwards,
    layer,
    norm_modulate,
    norm_rotate,
    project,
    project_out,
)
from ._steps.modulation import modulated
from ._steps.timesteps import Timesteps as Timesteps
from .constants import FillingConstants

HOME = "diffusers.models.transformers.transformer_ltx2"
PERTURBED = "LTX2PerturbedAttnProcessor"
_BLOCK_NORMS = (
    *(f"{stream}norm{number}" for stream in ("", "audio_") for number in "123"),
    *("audio_to_video_norm", "video_to_audio_norm"),
)


def _interleaved(x: Tensor, embedding: Any) -> Any:
    return sys.modules[HOME].apply_interleaved_rotary_emb(x.flatten(2), embedding).view_as(x)


def _split(x: Tensor, embedding: Any) -> Any:
    return sys.modules[HOME].apply_split_rotary_emb(x.flatten(2), embedding).view_as(x)


def _by_channel(embedding: Any, size: int) -> Any:
    return embedding[0].unflatten(-1, (-1, size)), embedding[1].unflatten(-1, (-1, size))


def _by_head(embedding: Any, size: int) -> Any:
    return embedding[0].transpose(1, 2), embedding[1].transpose(1, 2)


HEADS = {
    "interleaved": Heads(RMS, True, "pairs", _interleaved, _by_channel),
    "split": Heads(RMS, True, "halves", _split, _by_head),
}


def _vectors(table: Tensor, embedding: Tensor, batch: int) -> list[Vectors]:
    """Pairs an embedding with its table. The kernels add the two, so no sum per row is stored."""
    values = embedding.reshape(batch, embedding.shape[1], table.shape[0], -1).unbind(2)
    return [
        Vectors(*pair) for pair in zip(values, table.to(embedding.device).unbind(), strict=True)
    ]


def _branch_off(call: Call, norm: Any, x: Tensor, *vectors: Vectors) -> Any:
    return norm_modulate(call, DIFFUSERS_RMS, norm, x, *vectors, forks=True)


def _modulate_twice(call: Call, norm: Any, x: Tensor, vectors: list[Vectors], used: Any) -> Any:
    """Modulates one norm for each cross attention that is `used`. A scale precedes its shift."""
    pairs = [(vectors[1], vectors[0]), (vectors[3], vectors[2])]
    if call.unskippable and norm in call.unskippable:
        normed = norm(x)
        return [
            modulated(normed, *pair) if on else None for pair, on in zip(pairs, used, strict=True)
        ]
    return [
        norm_modulate(call, DIFFUSERS_RMS, norm, x, *pair) if on else None
        for pair, on in zip(pairs, used, strict=True)
    ]


def _prompt(table: Tensor, embedding: Tensor | None, text: Tensor, x: Tensor) -> Tensor:
    if embedding is not None:
        shift, scale = _vectors(table, embedding, x.shape[0])
    else:
        shift, scale = [Vectors(row) for row in table.to(x.device, x.dtype).unbind()]
    return modulated(text, shift, scale)


def _attend_to_text(
    call: Call,
    norm: Any,
    attention: Any,
    x: Tensor,
    text: Tensor,
    mask: Any,
    vectors: list[Vectors],
) -> Any:
    """Adds the cross attention, which has no vectors before LTX-2.3."""
    branch, x = _branch_off(call, norm, x, *vectors[:2])
    branch = deferred(
        call,
        attention,
        branch,
        encoder_hidden_states=text,
        query_rotary_emb=None,
        attention_mask=mask,
    )
    return added(call, x, branch, vectors[2] if vectors else None)


@layer(
    HOME,
    {
        **dict.fromkeys(_BLOCK_NORMS, DIFFUSERS_RMS),
        "gates": GATES,
        **feed_forward_parts("ff", "audio_ff"),
    },
)
def LTX2VideoTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    audio_hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    audio_encoder_hidden_states: Tensor,
    temb: Tensor,
    temb_audio: Tensor,
    temb_ca_scale_shift: Tensor,
    temb_ca_audio_scale_shift: Tensor,
    temb_ca_gate: Tensor,
    temb_ca_audio_gate: Tensor,
    temb_prompt: Tensor | None = None,
    temb_prompt_audio: Tensor | None = None,
    video_rotary_emb: Any = None,
    audio_rotary_emb: Any = None,
    ca_video_rotary_emb: Any = None,
    ca_audio_rotary_emb: Any = None,
    encoder_attention_mask: Tensor | None = None,
    audio_encoder_attention_mask: Tensor | None = None,
    self_attention_mask: Tensor | None = None,
    audio_self_attention_mask: Tensor | None = None,
    a2v_cross_attention_mask: Tensor | None = None,
    v2a_cross_attention_mask: Tensor | None = None,
    use_a2v_cross_attention: bool = True,
    use_v2a_cross_attention: bool = True,
    perturbation_mask: Tensor | None = None,
    all_perturbed: bool | None = None,
) -> Any:
    video, audio = hidden_states, audio_hidden_states
    text, audio_text = encoder_hidden_states, audio_encoder_hidden_states
    used = use_a2v_cross_attention, use_v2a_cross_attention
    batch = video.shape[0]
    options: dict[str, Any] = {"encoder_hidden_states": None}
    if self.perturbed_attn:
        options |= {"perturbation_mask": perturbation_mask, "all_perturbed": all_perturbed}
    of_video = _vectors(self.scale_shift_table, temb, batch)
    of_audio = _vectors(self.audio_scale_shift_table, temb_audio, batch)

    branch, video = _branch_off(call, self.norm1, video, *of_video[:2])
    branch = deferred(
        call,
        self.attn1,
        hidden_states=branch,
        query_rotary_emb=video_rotary_emb,
        attention_mask=self_attention_mask,
        **options,
    )
    video = added(call, video, branch, of_video[2])
    branch, audio = _branch_off(call, self.audio_norm1, audio, *of_audio[:2])
    branch = deferred(
        call,
        self.audio_attn1,
        hidden_states=branch,
        query_rotary_emb=audio_rotary_emb,
        attention_mask=audio_self_attention_mask,
        **options,
    )
    audio = added(call, audio, branch, of_audio[2])

    if self.cross_attn_adaln:
        text = _prompt(self.prompt_scale_shift_table, temb_prompt, text, video)
        audio_text = _prompt(
            self.audio_prompt_scale_shift_table, temb_prompt_audio, audio_text, audio
        )
    vectors = of_video[6:9] if self.video_cross_attn_adaln else []
    video = _attend_to_text(
        call, self.norm2, self.attn2, video, text, encoder_attention_mask, vectors
    )
    vectors = of_audio[6:9] if self.audio_cross_attn_adaln else []
    modules, mask = (self.audio_norm2, self.audio_attn2), audio_encoder_attention_mask
    audio = _attend_to_text(call, *modules, audio, audio_text, mask, vectors)

    if any(used):
        table = self.video_a2v_cross_attn_scale_shift_table
        vectors = _vectors(table[:4], temb_ca_scale_shift, batch)
        videos = _modulate_twice(call, self.audio_to_video_norm, video, vectors, used)
        audio_table = self.audio_a2v_cross_attn_scale_shift_table
        vectors = _vectors(audio_table[:4], temb_ca_audio_scale_shift, batch)
        audios = _modulate_twice(call, self.video_to_audio_norm, audio, vectors, used)
    if use_a2v_cross_attention:
        branch = deferred(
            call,
            self.audio_to_video_attn,
            videos[0],
            encoder_hidden_states=audios[0],
            query_rotary_emb=ca_video_rotary_emb,
            key_rotary_emb=ca_audio_rotary_emb,
            attention_mask=a2v_cross_attention_mask,
        )
        video = added(call, video, branch, _vectors(table[4:], temb_ca_gate, batch)[0])
    if use_v2a_cross_attention:
        branch = deferred(
            call,
            self.video_to_audio_attn,
            audios[1],
            encoder_hidden_states=videos[1],
            query_rotary_emb=ca_audio_rotary_emb,
            key_rotary_emb=ca_video_rotary_emb,
            attention_mask=v2a_cross_attention_mask,
        )
        gate = _vectors(audio_table[4:], temb_ca_audio_gate, batch)[0]
        audio = added(call, audio, branch, gate)

    branch, video = _branch_off(call, self.norm3, video, *of_video[3:5])
    video = added(call, video, feed_forwards(call, (self.ff, branch))[0], of_video[5])
    branch, audio = _branch_off(call, self.audio_norm3, audio, *of_audio[3:5])
    return video, added(call, audio, feed_forwards(call, (self.audio_ff, branch))[0], of_audio[5])


@layer(
    HOME,
    dict.fromkeys(("norm_q", "norm_k"), HEADS["split"]) | PROJECTIONS,
    processors=(f"{HOME}:LTX2AudioVideoAttnProcessor", f"{HOME}:{PERTURBED}"),
    calls=("prepare_attention_mask",),
)
def LTX2Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    query_rotary_emb: Any = None,
    key_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    """Leaves a call that spatio-temporal guidance perturbs to the stock code."""
    x, mask = hidden_states, attention_mask
    is_perturbed = others.pop("perturbation_mask", None) is not None
    is_perturbed = is_perturbed or others.pop("all_perturbed", None)
    if others or is_perturbed or self.rope_type not in HEADS:
        return NotImplemented
    context = x if encoder_hidden_states is None else encoder_hidden_states
    if mask is not None:
        prepared = self.prepare_attention_mask(mask, context.shape[1], context.shape[0])
        mask = prepared.view(context.shape[0], self.heads, -1, prepared.shape[-1])
    logits = None if self.to_gate_logits is None else self.to_gate_logits(x)
    inputs = (self.to_q, x), (self.to_k, context), (self.to_v, context)
    three = [{"module": module, "input": given} for module, given in inputs]
    # In each processor's order, which decides the masks of a LoRA's dropout.
    if type(self.processor).__name__ == PERTURBED:
        v, q, k = project(call, three[2], *three[:2])
    else:
        q, k, v = project(call, *three)
    heads, size = HEADS[self.rope_type], q.shape[2] // self.heads
    of_queries = of_keys = heads.angles(query_rotary_emb, size)
    if query_rotary_emb is not None and key_rotary_emb is not None:
        of_keys = heads.angles(key_rotary_emb, size)
    q = norm_rotate(call, heads, size, (self.norm_q, q, of_queries))
    k = norm_rotate(call, heads, size, (self.norm_k, k, of_keys))
    attended = attend(call, self, q, k, v, mask)
    if logits is not None:
        gates = (2.0 * torch.sigmoid(logits)).unsqueeze(-1)
        attended = (attended.unflatten(2, (self.heads, -1)) * gates).flatten(2)
    return project_out(call, self, attended)


@layer(HOME, {})
def LTX2VideoTransformer3DModel(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    audio_hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    audio_encoder_hidden_states: Tensor,
    timestep: Tensor,
    audio_timestep: Tensor | None = None,
    sigma: Tensor | None = None,
    audio_sigma: Tensor | None = None,
    encoder_attention_mask: Tensor | None = None,
    audio_encoder_attention_mask: Tensor | None = None,
    num_frames: int | None = None,
    height: int | None = None,
    width: int | None = None,
    fps: float = 24.0,
    audio_num_frames: int | None = None,
    video_coords: Tensor | None = None,
    audio_coords: Tensor | None = None,
    isolate_modalities: bool = False,
    spatio_temporal_guidance_blocks: list[int] | None = None,
    perturbation_mask: Tensor | None = None,
    use_cross_timestep: bool = False,
    attention_kwargs: dict[str, Any] | None = None,
    video_self_attention_mask: Tensor | None = None,
    video_keyframes_mask: Tensor | None = None,
    return_dict: bool = True,
) -> Any:
    """Gives the stock forward its video's coordinates, for which that would wait twice."""
    if video_coords is not None or attention_kwargs or torch.compiler.is_compiling():
        return NotImplemented
    given = dict(locals())
    del given["self"], given["call"]
    sizes = len(hidden_states), num_frames, height, width
    with FillingConstants():
        given["video_coords"] = self.rope.prepare_video_coords(
            *sizes, hidden_states.device, fps=fps
        )
    return type(self).forward(self, **given)
