"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

from typing import Any

from torch import Tensor, nn

from ._blocks import GELU, attend, clipped, gate_residual, project_out, run_stock, runs_stock
from ._blocks.adaptive_norms import after_attention, per_sample
from ._blocks.joint import flux_heads, heads_in_pairs, parted, rejoined
from ._family import plan_of

HOME = "diffusers.models.transformers.transformer_flux"
PROCESSOR = f"{HOME}:FluxAttnProcessor"
HEADS = heads_in_pairs(HOME)
_OF_ADAPTERS = ("ip_adapter_masks", "ip_hidden_states")  # The stock processor never gets them.


class FluxTransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        temb: Tensor,
        image_rotary_emb: Any = None,
        joint_attention_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        plan, x, text = plan_of(self), hidden_states, encoder_hidden_states
        if plan.must_run_stock(self):
            return type(self).forward(self, x, text, temb, image_rotary_emb, joint_attention_kwargs)
        normed, *vectors = self.norm1(x, emb=temb)
        normed_text, *text_vectors = self.norm1_context(text, emb=temb)
        attended, attended_text, *of_adapter = self.attn(
            hidden_states=normed,
            encoder_hidden_states=normed_text,
            image_rotary_emb=image_rotary_emb,
            **(joint_attention_kwargs or {}),
        )
        x = after_attention(plan, self.norm2, self.ff, x, attended, *vectors)
        x = x + of_adapter[0] if of_adapter else x
        text = after_attention(
            plan, self.norm2_context, self.ff_context, text, attended_text, *text_vectors
        )
        return clipped(text), x


class FluxSingleTransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        temb: Tensor,
        image_rotary_emb: Any = None,
        joint_attention_kwargs: dict[str, Any] | None = None,
    ) -> Any:
        plan, x, text = plan_of(self), hidden_states, encoder_hidden_states
        if plan.must_run_stock(self):
            return type(self).forward(self, x, text, temb, image_rotary_emb, joint_attention_kwargs)
        x = rejoined(text, x)
        normed, gate = self.norm(x, emb=temb)
        inner = self.proj_mlp(normed)
        attended = self.attn(
            hidden_states=normed,
            image_rotary_emb=image_rotary_emb,
            **(joint_attention_kwargs or {}),
        )
        branch = self.proj_out(GELU(plan, self.act_mlp, inner, None, prefix=attended))
        x = clipped(gate_residual(plan, x, branch, per_sample(gate)))
        return x[:, : text.shape[1]], x[:, text.shape[1] :]


class FluxAttention(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        image_rotary_emb: Any = None,
        **others: Any,
    ) -> Any:
        plan, x, text, rotary = (
            plan_of(self),
            hidden_states,
            encoder_hidden_states,
            image_rotary_emb,
        )
        unknown = {name: value for name, value in others.items() if name not in _OF_ADAPTERS}
        lacks_a_stream = (text is None) != (self.added_kv_proj_dim is None)
        if runs_stock(plan, self, PROCESSOR, unknown) or lacks_a_stream:
            return run_stock(self, x, text, attention_mask, rotary, **others)
        attended = attend(self, *flux_heads(plan, HEADS, self, x, text, rotary), attention_mask)
        if text is None:
            return attended
        of_text, of_image = parted(attended, text.shape[1])
        return project_out(self, of_image), self.to_add_out(of_text)
