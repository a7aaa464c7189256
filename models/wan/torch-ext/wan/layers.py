"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

import torch
from torch import Tensor

from ._steps import (
    FLOAT_LAYER,
    GATES,
    RMS,
    Call,
    Heads,
    Vectors,
    attend,
    gate_residual,
    layer,
    norm_modulate,
    norm_rotate,
    project_out,
    queries_and_keys,
)
from ._steps.rotary import NO_ANGLES

HOME = "diffusers.models.transformers.transformer_wan"
TEXT_ROWS = 512  # With an image, the context is its rows and then these.


def _tables(embedding: tuple[Tensor, Tensor], head_size: int = 0) -> tuple[Tensor, Tensor]:
    return embedding[0][..., 0::2], embedding[1][..., 1::2]


def _rotate(x: Tensor, embedding: tuple[Tensor, Tensor]) -> Tensor:
    (cos, sin), a, b = _tables(embedding), x[..., 0::2], x[..., 1::2]
    out = torch.empty_like(x)
    out[..., 0::2], out[..., 1::2] = a * cos - b * sin, a * sin + b * cos
    return out


HEADS = Heads(RMS, across=True, rotation="pairs", rotate=_rotate, tables=_tables)


@layer(HOME, {**dict.fromkeys(("norm1", "norm2", "norm3"), FLOAT_LAYER), "gates": GATES})
def WanTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb: Tensor,
    rotary_emb: Any,
) -> Any:
    x = hidden_states
    # Stock rounds one branch of a float64 model to float32, and not the other.
    if x.dtype == torch.float64:
        return NotImplemented
    # The kernels add the table to each row's embedding, which in TI2V-5B saves 2 GB.
    embeddings = (temb if temb.dim() == 4 else temb.unsqueeze(1)).unbind(2)
    shift, scale, gate, ff_shift, ff_scale, ff_gate = [
        Vectors(*pair) for pair in zip(embeddings, self.scale_shift_table[0].unbind(), strict=True)
    ]
    branch, x = norm_modulate(call, FLOAT_LAYER, self.norm1, x, shift, scale, forks=True)
    x = gate_residual(call, x, self.attn1(branch, None, None, rotary_emb), gate, in_float=True)
    branch, x = norm_modulate(call, FLOAT_LAYER, self.norm2, x, forks=True)
    x = x + self.attn2(branch, encoder_hidden_states, None, None)
    branch, x = norm_modulate(call, FLOAT_LAYER, self.norm3, x, ff_shift, ff_scale, forks=True)
    return gate_residual(call, x, self.ffn(branch), ff_gate, in_float=True)


def _projected(attention: Any, x: Tensor, context: Tensor) -> Any:
    if not attention.fused_projections:
        return attention.to_q(x), attention.to_k(context), attention.to_v(context)
    if attention.is_cross_attention:
        return attention.to_q(x), *attention.to_kv(context).chunk(2, dim=-1)
    return attention.to_qkv(x).chunk(3, dim=-1)


def _projected_image(attention: Any, image: Tensor) -> Any:
    if attention.fused_projections:
        return attention.to_added_kv(image).chunk(2, dim=-1)
    return attention.add_k_proj(image), attention.add_v_proj(image)


@layer(
    HOME,
    dict.fromkeys(("norm_q", "norm_k", "norm_added_k"), HEADS),
    processors=(f"{HOME}:WanAttnProcessor",),
)
def WanAttention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Any = None,
    attention_mask: Tensor | None = None,
    rotary_emb: Any = None,
    **others: Any,
) -> Any:
    x, context, image = hidden_states, encoder_hidden_states, None
    if others:
        return NotImplemented
    if self.add_k_proj is not None:
        rows = context.shape[1] - TEXT_ROWS
        image, context = context[:, :rows], context[:, rows:]
    q, k, v = _projected(self, x, x if context is None else context)
    size = q.shape[2] // self.heads
    q, k = queries_and_keys(call, HEADS, self, size, q, k, rotary_emb)
    if image is not None:
        image_k, image_v = _projected_image(self, image)
        image_k = norm_rotate(call, HEADS, size, (self.norm_added_k, image_k, NO_ANGLES))
        image = attend(call, self, q, image_k, image_v, None, is_local=True)
    attended = attend(call, self, q, k, v, attention_mask, is_local=context is not None)
    return project_out(self, attended if image is None else attended + image)
