"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

from torch import Tensor

from ._steps import (
    GATES,
    LAYER,
    SILU,
    Call,
    added,
    attend,
    clipped,
    deferred,
    for_the_caller,
    layer,
    linears,
    norm_modulate,
    project,
    project_out,
    queries_and_keys,
)
from ._steps.adaptive_norms import AdaLayerNormContinuous as AdaLayerNormContinuous
from ._steps.blocks import after_attention
from ._steps.feed_forwards import (
    after_prefix,
    by_their_layers,
    gated_halves,
    must_call,
    swiglu_feed_forward,
    swiglu_parts,
)
from ._steps.joint import JOINT_PROJECTIONS, NORMS, flux_heads, heads_in_pairs, rejoined
from ._steps.linears import is_ready
from ._steps.projections import launched, side_by_side
from ._steps.timesteps import Timesteps as Timesteps

HOME = "diffusers.models.transformers.transformer_flux2"
HEADS = heads_in_pairs(HOME)
_SWIGLU = f"{HOME}:Flux2SwiGLU"
_BLOCK_NORMS = ("norm1", "norm1_context", "norm2", "norm2_context")


def _vectors(modulation: Tensor, count: int) -> tuple[Tensor, ...]:
    return (modulation.unsqueeze(1) if modulation.dim() == 2 else modulation).chunk(count, dim=-1)


def _share(attention: Any, columns: int) -> int:
    """Returns the width of q. Tensor parallelism leaves each rank the same share of every part."""
    whole = 3 * attention.inner_dim + attention.mlp_hidden_dim * attention.mlp_mult_factor
    return int(columns * attention.inner_dim // whole)


@layer(HOME, {**dict.fromkeys(_BLOCK_NORMS, LAYER), "gates": GATES})
def Flux2TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor,
    temb_mod_img: Tensor,
    temb_mod_txt: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    vectors, text_vectors = _vectors(temb_mod_img, 6), _vectors(temb_mod_txt, 6)
    branch, x = norm_modulate(call, LAYER, self.norm1, x, *vectors[:2], forks=True)
    text_branch, text = norm_modulate(
        call, LAYER, self.norm1_context, text, *text_vectors[:2], forks=True
    )
    branch, text_branch = deferred(
        call,
        self.attn,
        hidden_states=branch,
        encoder_hidden_states=text_branch,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    x, text = after_attention(
        call,
        (self.norm2, self.ff, x, branch, *vectors[2:]),
        (self.norm2_context, self.ff_context, text, text_branch, *text_vectors[2:]),
        mlps=by_their_layers,
    )
    return clipped(text), x


@layer(HOME, {"norm": LAYER, "gates": GATES})
def Flux2SingleTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None,
    temb_mod: Tensor,
    image_rotary_emb: Any = None,
    joint_attention_kwargs: dict[str, Any] | None = None,
    split_hidden_states: bool = False,
    text_seq_len: int | None = None,
) -> Any:
    x, text = hidden_states, encoder_hidden_states
    if text is not None:
        x, text_seq_len = rejoined(text, x), text.shape[1]
    shift, scale, gate = _vectors(temb_mod, 3)
    branch, x = norm_modulate(call, LAYER, self.norm, x, shift, scale, forks=True)
    branch = deferred(
        call,
        self.attn,
        hidden_states=branch,
        image_rotary_emb=image_rotary_emb,
        **(joint_attention_kwargs or {}),
    )
    x = clipped(added(call, x, branch, gate))
    return (x[:, :text_seq_len], x[:, text_seq_len:]) if split_hidden_states else x


@layer(
    HOME,
    dict.fromkeys(NORMS, HEADS) | JOINT_PROJECTIONS,
    processors=(f"{HOME}:Flux2AttnProcessor",),
)
def Flux2Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    x, text, rotary = hidden_states, encoder_hidden_states, image_rotary_emb
    if others or (text is None) != (self.added_kv_proj_dim is None):
        return NotImplemented
    attended = attend(call, self, *flux_heads(call, HEADS, self, x, text, rotary), attention_mask)
    if text is None:
        return project_out(call, self, attended)
    rows = text.shape[1]
    return project_out(call, self, attended[:, rows:], attended[:, :rows], text_first=True)


@layer(
    HOME,
    {
        "norm_q": HEADS,
        "norm_k": HEADS,
        **swiglu_parts("mlp_act_fn", _SWIGLU),
        **linears("to_qkv_mlp_proj", "to_out"),
    },
    processors=(f"{HOME}:Flux2ParallelSelfAttnProcessor",),
)
def Flux2ParallelSelfAttention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    image_rotary_emb: Any = None,
    **others: Any,
) -> Any:
    if others or must_call(call, self.mlp_act_fn):
        return NotImplemented
    whole: dict[str, Any] = {"module": self.to_qkv_mlp_proj, "input": hidden_states}
    activation, joined = self.mlp_act_fn.gate_fn, None
    if is_ready(call, whole) and SILU.may_skip(call, activation):
        width = _share(self, len(whole["weight"]))
        qkv: dict[str, Any] = whole | {"columns": (0, 3 * width)}
        mlp = gated_halves(whole, SILU.formula, 3 * width)
        joined = side_by_side(2, mlp, after=width)
        joined = joined if joined is not None and launched(call, mlp, qkv) else None
    if joined is None:
        (projected,) = project(call, whole)
        width = _share(self, projected.shape[-1])
        half = (projected.shape[-1] - 3 * width) // 2
        q, k, v, gate, value = projected.split([width] * 3 + [half] * 2, dim=-1)
    else:
        q, k, v = qkv["result"].chunk(3, dim=-1)
    q, k = queries_and_keys(call, HEADS, self, self.head_dim, q, k, image_rotary_emb)
    attended = attend(call, self, q, k, v, attention_mask)
    if joined is None:
        joined = SILU(call, activation, gate, value, prefix=attended)
    else:
        joined = after_prefix(attended, joined, mlp["result"])
    return for_the_caller(call, {"module": self.to_out, "input": joined})[0]


@layer(HOME, swiglu_parts("act_fn", _SWIGLU) | linears("linear_in", "linear_out"))
def Flux2FeedForward(self: Any, call: Call, x: Tensor) -> Any:
    return swiglu_feed_forward(call, self, x)
