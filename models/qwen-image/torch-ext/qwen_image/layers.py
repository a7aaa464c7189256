"""Layers for `kernels`: each `forward` runs with one of diffusers' modules as `self`."""

import sys
from typing import Any

import torch
from torch import Tensor, nn

from ._blocks import (
    DIFFUSERS_RMS,
    LAYER,
    Heads,
    Method,
    Vectors,
    attend,
    branch_off,
    clipped,
    gate_residual,
    project_out,
    run_stock,
    runs_stock,
)
from ._blocks.joint import joined, parted, projected_text
from ._blocks.rotary import complex_tables
from ._family import plan_of

HOME = "diffusers.models.transformers.transformer_qwenimage"
PROCESSOR = f"{HOME}:QwenDoubleStreamAttnProcessor2_0"
MODULATE = Method(HOME, "QwenImageTransformerBlock", "_modulate")


def _rotate(x: Tensor, freqs: Tensor) -> Any:
    return sys.modules[HOME].apply_rotary_emb_qwen(x, freqs, use_real=False)


HEADS = Heads(
    DIFFUSERS_RMS, across=False, rotation="complex", rotate=_rotate, tables=complex_tables
)


def _vectors(modulation: Tensor, index: Tensor | None = None) -> list[Vectors]:
    """With an index, the modulation's first rows are for index 0, and the others for the rest."""
    if index is None:
        return [Vectors(values) for values in modulation.unsqueeze(1).chunk(6, dim=-1)]
    pairs, choice = modulation.unflatten(0, (2, -1)).transpose(0, 1), index != 0
    return [Vectors(values, choice=choice) for values in pairs.chunk(6, dim=-1)]


class QwenImageTransformerBlock(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor,
        encoder_hidden_states_mask: Tensor | None,
        temb: Tensor,
        image_rotary_emb: Any = None,
        joint_attention_kwargs: dict[str, Any] | None = None,
        modulate_index: Tensor | None = None,
    ) -> Any:
        plan, x, text = plan_of(self), hidden_states, encoder_hidden_states
        if plan.must_run_stock(self) or MODULATE.against(self):
            others = temb, image_rotary_emb, joint_attention_kwargs, modulate_index
            return type(self).forward(self, x, text, encoder_hidden_states_mask, *others)
        of_image = _vectors(self.img_mod(temb), modulate_index)
        of_text = _vectors(self.txt_mod(temb.chunk(2)[0] if self.zero_cond_t else temb))
        branch, x = branch_off(plan, LAYER, self.img_norm1, x, *of_image[:2])
        text_branch, text = branch_off(plan, LAYER, self.txt_norm1, text, *of_text[:2])
        branch, text_branch = self.attn(
            hidden_states=branch,
            encoder_hidden_states=text_branch,
            encoder_hidden_states_mask=encoder_hidden_states_mask,
            image_rotary_emb=image_rotary_emb,
            **(joint_attention_kwargs or {}),
        )
        x = gate_residual(plan, x, branch, of_image[2])
        text = gate_residual(plan, text, text_branch, of_text[2])
        branch, x = branch_off(plan, LAYER, self.img_norm2, x, *of_image[3:5])
        x = gate_residual(plan, x, self.img_mlp(branch), of_image[5])
        branch, text = branch_off(plan, LAYER, self.txt_norm2, text, *of_text[3:5])
        return clipped(gate_residual(plan, text, self.txt_mlp(branch), of_text[5])), clipped(x)


class Attention(nn.Module):
    has_backward = True
    can_torch_compile = True

    def forward(
        self: Any,
        hidden_states: Tensor,
        encoder_hidden_states: Tensor | None = None,
        attention_mask: Tensor | None = None,
        **keywords: Any,
    ) -> Any:
        plan, x, text, others = plan_of(self), hidden_states, encoder_hidden_states, dict(keywords)
        mask = others.pop("encoder_hidden_states_mask", None)
        rotary = others.pop("image_rotary_emb", None)
        if runs_stock(plan, self, PROCESSOR, others) or text is None or attention_mask is not None:
            return run_stock(self, x, text, attention_mask, **keywords)
        if mask is not None:
            seen = torch.ones(x.shape[:2], dtype=torch.bool, device=x.device)
            mask = torch.cat([mask, seen], dim=1)[:, None, None]
        of_image, of_text = rotary or (None, None)
        image = self.to_q(x), self.to_k(x), self.to_v(x), of_image
        streams = image, (*projected_text(self, text), of_text)
        q, k, v = joined(plan, HEADS, self, self.inner_dim // self.heads, *streams, text_first=True)
        for_text, for_image = parted(attend(self, q, k, v, mask), text.shape[1])
        return project_out(self, for_image), self.to_add_out(for_text)
