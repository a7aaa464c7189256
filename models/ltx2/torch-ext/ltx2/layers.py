"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from ._blocks import (
    DIFFUSERS_RMS,
    RMS,
    Heads,
    Method,
    Vectors,
    attend,
    branch_off,
    gate_residual,
    norm_modulate,
    norm_rotate,
    project_out,
    run_stock,
    runs_stock,
)
from ._blocks.modulation import against_norm_modulate, modulated
from ._family import Plan, plan_of
from ._family.guards import against_processor

HOME = "diffusers.models.transformers.transformer_ltx2"
PROCESSOR, PERTURBED = f"{HOME}:LTX2AudioVideoAttnProcessor", f"{HOME}:LTX2PerturbedAttnProcessor"
MOD_PARAMS = Method(HOME, "LTX2VideoTransformerBlock", "get_mod_params")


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
    """The kernels add the table, so that an embedding per row is never summed in memory."""
    values = embedding.reshape(batch, embedding.shape[1], table.shape[0], -1).unbind(2)
    return [
        Vectors(*pair) for pair in zip(values, table.to(embedding.device).unbind(), strict=True)
    ]


def _branch_off(plan: Plan, norm: Any, x: Tensor, *vectors: Vectors) -> tuple[Tensor, Tensor]:
    return branch_off(plan, DIFFUSERS_RMS, norm, x, *vectors)


def _modulate_twice(plan: Plan, norm: Any, x: Tensor, vectors: list[Vectors], used: Any) -> Any:
    """One norm, for each of the two cross attentions that is `used`. A scale precedes its shift."""
    pairs = [(vectors[1], vectors[0]), (vectors[3], vectors[2])]
    if against_norm_modulate(plan, DIFFUSERS_RMS, norm, x, *pairs[0]):
        normed = norm(x)
        return [
            modulated(normed, *pair) if on else None for pair, on in zip(pairs, used, strict=True)
        ]
    return [
        norm_modulate(plan, DIFFUSERS_RMS, norm, x, *pair) if on else None
        for pair, on in zip(pairs, used, strict=True)
    ]


def _prompt(table: Tensor, embedding: Tensor | None, text: Tensor, x: Tensor) -> Tensor:
    if embedding is not None:
        shift, scale = _vectors(table, embedding, x.shape[0])
    else:
        shift, scale = [Vectors(row) for row in table.to(x.device, x.dtype).unbind()]
    return modulated(text, shift, scale)


def _attend_to_text(
    plan: Plan,
    norm: Any,
    attention: Any,
    x: Tensor,
    text: Tensor,
    mask: Any,
    vectors: list[Vectors],
) -> Any:
    """Before 2.3 it has no vectors."""
    branch, x = _branch_off(plan, norm, x, *vectors[:2])
    branch = attention(
        branch, encoder_hidden_states=text, query_rotary_emb=None, attention_mask=mask
    )
    return gate_residual(plan, x, branch, vectors[2]) if vectors else x + branch


class LTX2VideoTransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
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
        plan, video, audio = plan_of(self), hidden_states, audio_hidden_states
        text, audio_text = encoder_hidden_states, audio_encoder_hidden_states
        used = use_a2v_cross_attention, use_v2a_cross_attention
        if plan.must_run_stock(self) or MOD_PARAMS.against(self):
            return type(self).forward(
                *(self, video, audio, text, audio_text, temb, temb_audio, temb_ca_scale_shift),
                *(temb_ca_audio_scale_shift, temb_ca_gate, temb_ca_audio_gate, temb_prompt),
                *(temb_prompt_audio, video_rotary_emb, audio_rotary_emb, ca_video_rotary_emb),
                *(ca_audio_rotary_emb, encoder_attention_mask, audio_encoder_attention_mask),
                *(self_attention_mask, audio_self_attention_mask, a2v_cross_attention_mask),
                *(v2a_cross_attention_mask, *used, perturbation_mask, all_perturbed),
            )
        batch = video.shape[0]
        options: dict[str, Any] = {"encoder_hidden_states": None}
        if self.perturbed_attn:
            options |= {"perturbation_mask": perturbation_mask, "all_perturbed": all_perturbed}
        of_video = _vectors(self.scale_shift_table, temb, batch)
        of_audio = _vectors(self.audio_scale_shift_table, temb_audio, batch)

        branch, video = _branch_off(plan, self.norm1, video, *of_video[:2])
        branch = self.attn1(
            hidden_states=branch,
            query_rotary_emb=video_rotary_emb,
            attention_mask=self_attention_mask,
            **options,
        )
        video = gate_residual(plan, video, branch, of_video[2])
        branch, audio = _branch_off(plan, self.audio_norm1, audio, *of_audio[:2])
        branch = self.audio_attn1(
            hidden_states=branch,
            query_rotary_emb=audio_rotary_emb,
            attention_mask=audio_self_attention_mask,
            **options,
        )
        audio = gate_residual(plan, audio, branch, of_audio[2])

        if self.cross_attn_adaln:
            text = _prompt(self.prompt_scale_shift_table, temb_prompt, text, video)
            audio_text = _prompt(
                self.audio_prompt_scale_shift_table, temb_prompt_audio, audio_text, audio
            )
        vectors = of_video[6:9] if self.video_cross_attn_adaln else []
        video = _attend_to_text(
            plan, self.norm2, self.attn2, video, text, encoder_attention_mask, vectors
        )
        vectors = of_audio[6:9] if self.audio_cross_attn_adaln else []
        modules, mask = (self.audio_norm2, self.audio_attn2), audio_encoder_attention_mask
        audio = _attend_to_text(plan, *modules, audio, audio_text, mask, vectors)

        if any(used):
            table = self.video_a2v_cross_attn_scale_shift_table
            vectors = _vectors(table[:4], temb_ca_scale_shift, batch)
            videos = _modulate_twice(plan, self.audio_to_video_norm, video, vectors, used)
            audio_table = self.audio_a2v_cross_attn_scale_shift_table
            vectors = _vectors(audio_table[:4], temb_ca_audio_scale_shift, batch)
            audios = _modulate_twice(plan, self.video_to_audio_norm, audio, vectors, used)
        if use_a2v_cross_attention:
            branch = self.audio_to_video_attn(
                videos[0],
                encoder_hidden_states=audios[0],
                query_rotary_emb=ca_video_rotary_emb,
                key_rotary_emb=ca_audio_rotary_emb,
                attention_mask=a2v_cross_attention_mask,
            )
            video = gate_residual(plan, video, branch, _vectors(table[4:], temb_ca_gate, batch)[0])
        if use_v2a_cross_attention:
            branch = self.video_to_audio_attn(
                audios[1],
                encoder_hidden_states=videos[1],
                query_rotary_emb=ca_audio_rotary_emb,
                key_rotary_emb=ca_video_rotary_emb,
                attention_mask=v2a_cross_attention_mask,
            )
            gate = _vectors(audio_table[4:], temb_ca_audio_gate, batch)[0]
            audio = gate_residual(plan, audio, branch, gate)

        branch, video = _branch_off(plan, self.norm3, video, *of_video[3:5])
        video = gate_residual(plan, video, self.ff(branch), of_video[5])
        branch, audio = _branch_off(plan, self.audio_norm3, audio, *of_audio[3:5])
        return video, gate_residual(plan, audio, self.audio_ff(branch), of_audio[5])


class LTX2Attention(nn.Module):
    """A call that spatio-temporal guidance perturbs runs as stock."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        query_rotary_emb: Any = None,
        key_rotary_emb: Any = None,
        **keywords: Any,
    ) -> Any:
        plan, x, mask, others = plan_of(self), hidden_states, attention_mask, dict(keywords)
        processor = PROCESSOR if against_processor(self, PERTURBED) else PERTURBED
        is_perturbed = others.pop("perturbation_mask", None) is not None
        is_perturbed = is_perturbed or others.pop("all_perturbed", None)
        if runs_stock(plan, self, processor, others) or is_perturbed or self.rope_type not in HEADS:
            rotary = query_rotary_emb, key_rotary_emb
            return run_stock(self, x, encoder_hidden_states, mask, *rotary, **keywords)
        context = x if encoder_hidden_states is None else encoder_hidden_states
        if mask is not None:
            prepared = self.prepare_attention_mask(mask, context.shape[1], context.shape[0])
            mask = prepared.view(context.shape[0], self.heads, -1, prepared.shape[-1])
        logits = None if self.to_gate_logits is None else self.to_gate_logits(x)
        if processor == PERTURBED:  # In its order, which decides the masks of a LoRA's dropout.
            v, q, k = self.to_v(context), self.to_q(x), self.to_k(context)
        else:
            q, k, v = self.to_q(x), self.to_k(context), self.to_v(context)
        heads, size = HEADS[self.rope_type], q.shape[2] // self.heads
        of_queries = of_keys = heads.angles(query_rotary_emb, size)
        if query_rotary_emb is not None and key_rotary_emb is not None:
            of_keys = heads.angles(key_rotary_emb, size)
        q = norm_rotate(plan, heads, size, (self.norm_q, q, of_queries))
        k = norm_rotate(plan, heads, size, (self.norm_k, k, of_keys))
        attended = attend(self, q, k, v, mask)
        if logits is not None:
            gates = (2.0 * torch.sigmoid(logits)).unsqueeze(-1)
            attended = (attended.unflatten(2, (self.heads, -1)) * gates).flatten(2)
        return project_out(self, attended)
