"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

import torch
from torch import Tensor

from ._steps import (
    PROJECTIONS,
    RMS,
    Call,
    Heads,
    Vectors,
    attend,
    layer,
    linears,
    norm_rotate,
    project,
    project_each,
    project_out,
    queries_and_keys,
)
from ._steps.rotary import NO_ANGLES
from ._steps.wan_blocks import PARTS, wan_block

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


@layer(HOME, PARTS)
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
    pairs = zip(embeddings, self.scale_shift_table[0].unbind(), strict=True)
    vectors = [Vectors(*pair) for pair in pairs]
    return wan_block(call, self, x, encoder_hidden_states, vectors, rotary_emb)


def _projected(call: Call, attention: Any, x: Tensor, context: Tensor) -> Any:
    if attention.fused_projections and not attention.is_cross_attention:
        return project_each(call, x, attention.to_qkv)[0].chunk(3, dim=-1)
    modules = [attention.to_kv] if attention.fused_projections else [attention.to_k, attention.to_v]
    of_context = [{"module": module, "input": context} for module in modules]
    q, *others = project(call, {"module": attention.to_q, "input": x}, *of_context)
    return q, *(others[0].chunk(2, dim=-1) if attention.fused_projections else others)


def _projected_image(call: Call, attention: Any, image: Tensor) -> Any:
    if attention.fused_projections:
        return project_each(call, image, attention.to_added_kv)[0].chunk(2, dim=-1)
    return project_each(call, image, attention.add_k_proj, attention.add_v_proj)


@layer(
    HOME,
    {
        **dict.fromkeys(("norm_q", "norm_k", "norm_added_k"), HEADS),
        **PROJECTIONS,
        **linears("to_kv", "add_k_proj", "add_v_proj", "to_added_kv"),
    },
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
    q, k, v = _projected(call, self, x, x if context is None else context)
    size = q.shape[2] // self.heads
    q, k = queries_and_keys(call, HEADS, self, size, q, k, rotary_emb)
    if image is not None:
        image_k, image_v = _projected_image(call, self, image)
        image_k = norm_rotate(call, HEADS, size, (self.norm_added_k, image_k, NO_ANGLES))
        image = attend(call, self, q, image_k, image_v, None, is_local=True)
    attended = attend(call, self, q, k, v, attention_mask, is_local=context is not None)
    return project_out(call, self, attended if image is None else attended + image)
