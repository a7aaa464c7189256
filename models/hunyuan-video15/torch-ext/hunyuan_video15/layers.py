"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

from typing import Any

from torch import Tensor, nn

from ._blocks import DIFFUSERS_RMS, attend, project_out, run_stock, runs_stock
from ._blocks.adaptive_norms import after_attention
from ._blocks.joint import heads_in_pairs, joined, projected_text
from ._family import plan_of

HOME, EMBEDDINGS = (
    "diffusers.models.transformers.transformer_hunyuan_video15",
    "diffusers.models.embeddings",
)
PROCESSOR = f"{HOME}:HunyuanVideo15AttnProcessor2_0"
HEADS = heads_in_pairs(EMBEDDINGS, DIFFUSERS_RMS)


class HunyuanVideo15TransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        temb: Tensor,
        attention_mask: Tensor | None = None,
        freqs_cis: Any = None,
        *unused: Any,
        **keywords: Any,
    ) -> Any:
        plan, x, text = plan_of(self), hidden_states, encoder_hidden_states
        if plan.must_run_stock(self):
            return type(self).forward(
                self, x, text, temb, attention_mask, freqs_cis, *unused, **keywords
            )
        x = x.contiguous()  # The first block gets it transposed, which each op would copy.
        normed, *vectors = self.norm1(x, emb=temb)
        normed_text, *text_vectors = self.norm1_context(text, emb=temb)
        attended, attended_text = self.attn(
            hidden_states=normed,
            encoder_hidden_states=normed_text,
            attention_mask=attention_mask,
            image_rotary_emb=freqs_cis,
        )
        return (
            after_attention(plan, self.norm2, self.ff, x, attended, *vectors),
            after_attention(
                plan, self.norm2_context, self.ff_context, text, attended_text, *text_vectors
            ),
        )


class Attention(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Any = None,
        **keywords: Any,
    ) -> Any:
        plan, x, text, others = plan_of(self), hidden_states, encoder_hidden_states, dict(keywords)
        rotary = others.pop("image_rotary_emb", None)
        if runs_stock(plan, self, PROCESSOR, others) or text is None or not _has_outputs(self):
            return run_stock(self, x, text, attention_mask, **keywords)
        video = self.to_q(x), self.to_k(x), self.to_v(x), rotary
        streams = video, (*projected_text(self, text), None)
        size = video[0].shape[2] // self.heads
        q, k, v = joined(plan, HEADS, self, size, *streams, text_first=False)
        before = q.shape[1] - attention_mask.shape[1]
        seen = nn.functional.pad(attention_mask, (before, 0), value=True).bool()
        attended = attend(self, q, k, v, None, seen=seen)
        rows = x.shape[1]
        return project_out(self, attended[:, :rows]), self.to_add_out(attended[:, rows:])


def _has_outputs(attention: Any) -> bool:
    return attention.to_out is not None and attention.to_add_out is not None
