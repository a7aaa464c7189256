"""The layers. Each runs in place of the forward of diffusers' class of the same name."""

from typing import Any

import torch
from torch import Tensor

from ._steps import (
    GATES,
    LAYER,
    PROJECTIONS,
    SILU,
    Call,
    Vectors,
    added,
    attend,
    clipped,
    deferred,
    for_the_caller,
    gated,
    layer,
    linears,
    norm_modulate,
    project_each,
    project_out,
)
from .heads import HEADS, HOME, normed_and_rotated
from .segments import Segments, attend_by_segment


def _vectors(modulation: Tensor, is_target: Tensor | None) -> Vectors:
    """Lets each row choose. The last vector is of timestep 0, for the rows before the target's."""
    if is_target is None:
        return Vectors(modulation.unsqueeze(1))
    of_target = modulation[:-1]
    pairs = torch.stack([modulation[-1:].expand_as(of_target), of_target], dim=1)
    return Vectors(pairs, choice=is_target.view(1, -1))


@layer(HOME, {"img_norm1": LAYER, "img_norm2": LAYER, "gates": GATES})
def QwenImage21TransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    modulation: Tensor,
    rotary_emb: Tensor | None = None,
    attention_mask: Any = None,
    target_token_mask: Tensor | None = None,
    layer_cache: Any = None,
    kv_cache_mode: str | None = None,
    cache_write_slice: slice | None = None,
    segments: Segments | None = None,
    key_valid: Tensor | None = None,
) -> Any:
    x, (values, _, choice) = hidden_states, _vectors(modulation, target_token_mask)
    # Stock takes the tanh of a gate once it has been copied to every row.
    scale, gate, ff_scale, ff_gate = [
        Vectors(each.tanh() if is_gate else each, choice=choice)
        for each, is_gate in zip(values.chunk(4, dim=-1), (False, True) * 2, strict=True)
    ]
    branch, x = norm_modulate(call, LAYER, self.img_norm1, x, None, scale, forks=True)
    branch = deferred(
        call,
        self.attn,
        hidden_states=branch,
        attention_mask=attention_mask,
        rotary_emb=rotary_emb,
        layer_cache=layer_cache,
        kv_cache_mode=kv_cache_mode,
        cache_write_slice=cache_write_slice,
        segments=segments,
        key_valid=key_valid,
    )
    x = added(call, x, branch, gate)
    branch, x = norm_modulate(call, LAYER, self.img_norm2, x, None, ff_scale, forks=True)
    return clipped(added(call, x, deferred(call, self.img_mlp, branch), ff_gate))


def _attention(
    self: Any,
    call: Call,
    x: Tensor,
    attention_mask: Tensor | None = None,
    rotary_emb: Tensor | None = None,
    layer_cache: Any = None,
    kv_cache_mode: str | None = None,
    cache_write_slice: slice | None = None,
    segments: Segments | None = None,
    key_valid: Tensor | None = None,
) -> Any:
    """Does the processor's work. Like that, it raises for a keyword that it lacks."""
    size = self.inner_dim // self.heads
    q, k, v = project_each(call, x, self.to_q, self.to_k, self.to_v)
    v = v.unflatten(-1, (-1, size))
    angles = HEADS.angles(rotary_emb, size)
    q = normed_and_rotated(call, size, self.norm_q, q, angles, v.dtype)
    k = normed_and_rotated(call, size, self.norm_k, k, angles, v.dtype)
    if layer_cache is not None and kv_cache_mode == "extract" and cache_write_slice is not None:
        layer_cache.store(k[:, cache_write_slice].clone(), v[:, cache_write_slice].clone())
    elif layer_cache is not None and kv_cache_mode == "cached":
        k, v = [torch.cat(pair, dim=1) for pair in zip(layer_cache.get(), (k, v), strict=True)]
    if segments is None:
        attended = attend(call, self, q, k, v.flatten(2), attention_mask)
    else:
        attended = attend_by_segment(call, self, q, k, v.flatten(2), segments, key_valid)
    return project_out(call, self, attended)


@layer(
    HOME,
    {"norm_q": HEADS, "norm_k": HEADS, **PROJECTIONS},
    processors=(f"{HOME}:QwenImage21AttnProcessor",),
)
def QwenImage21Attention(self: Any, call: Call, hidden_states: Tensor, **others: Any) -> Any:
    return _attention(self, call, hidden_states, **others)


@layer(HOME, {"activation_fn": SILU, **linears("gate_layer", "proj", "out")})
def QwenImage21SwiGLUFeedForward(self: Any, call: Call, hidden_states: Tensor) -> Any:
    inner = gated(call, SILU, self.activation_fn, self.gate_layer, self.proj, hidden_states)
    return for_the_caller(call, {"module": self.out, "input": inner})[0]


@layer(HOME, {"norm": LAYER})
def QwenImage21AdaLayerNormContinuous(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    conditioning_embedding: Tensor,
    target_token_mask: Tensor | None = None,
) -> Any:
    x = hidden_states
    scale = self.linear(self.silu(conditioning_embedding).to(x.dtype))
    return norm_modulate(call, LAYER, self.norm, x, None, _vectors(scale, target_token_mask))
