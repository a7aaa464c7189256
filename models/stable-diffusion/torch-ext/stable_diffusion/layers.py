"""The layers. Each runs in place of the forward of the class of the same name."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import (
    LAYER,
    PROJECTIONS,
    SILU,
    Call,
    Fusion,
    added,
    attend,
    deferred,
    layer,
    linears,
    norm_modulate,
    project,
    project_out,
)
from ._steps.attention import GENERIC
from ._steps.decoders import Maps, convolution
from ._steps.decoders.pictures import OP, as_stock, resnet_block
from ._steps.feed_forwards import gated_halves, plain_shells, shell_parts
from ._steps.guards import also_refusing
from ._steps.linears import DROPOUT, LINEAR_OP, Skipped, is_ready
from ._steps.projections import Branch, launched
from ._steps.tensors import why_not_op
from ._steps.timesteps import Timesteps as Timesteps

_TORCH = "torch.nn.modules.normalization"


class _GroupNorm(Skipped):
    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        norm = owner if module is None else module
        if call.unskippable and norm in call.unskippable:
            return call.unskippable[norm]
        if call.load_weights or not norm.affine or norm.bias is None:
            return "its weights are offloaded, or it lacks one"
        return why_not_op(call, OP, x, norm.weight, norm.bias)


_FUSIONS = (Fusion(OP, ("group_norm", "native_group_norm", "silu")),)
_GROUP_NORM = _GroupNorm(f"{_TORCH}:GroupNorm", _FUSIONS)
_NONLINEARITY = Skipped(SILU.kind)
_CONVOLUTION = convolution("Conv2d")
_GEGLU = Skipped("diffusers.models.activations:GEGLU")


def _normed(call: Call, norm: Any, x: Tensor, activation: str | None) -> Any:
    """Returns None where the norm must be called."""
    if x.dim() != 4 or x.shape[1] != norm.num_channels or _GROUP_NORM.why_not(call, None, norm, x):
        return None
    operands = x, norm.num_groups, norm.weight, norm.bias, norm.eps
    return call.ops[OP].group_norm(*operands, activation=activation)


def _activated(call: Call, block: Any, norm: Any, x: Tensor) -> Any:
    is_plain = not call.unskippable and SILU.may_skip(call, block.nonlinearity)
    out = _normed(call, norm, x, "silu") if is_plain else None
    return block.nonlinearity(norm(x)) if out is None else out


@layer(_TORCH, {"": replace(_GROUP_NORM, kind=None)})
def GroupNorm(self: Any, call: Call, input: Tensor) -> Any:
    out = _normed(call, self, input, None)
    return NotImplemented if out is None else out


def _of_time(block: Any, temb: Tensor) -> Any:
    return block.time_emb_proj(temb if block.skip_time_act else block.nonlinearity(temb))


def _can_skip_all(call: Call, block: Any, x: Tensor, temb: Tensor) -> bool:
    """Tells whether a resnet may keep its channels last between its convolutions."""
    if torch.compiler.is_compiling() or call.unskippable:
        return False
    if torch.is_grad_enabled() and any(t.requires_grad for t in (x, temb, *block.parameters())):
        return False
    if x.dim() != 4 or not x.numel() or x.shape[1] != block.norm1.num_channels:
        return False
    if block.output_scale_factor != 1 or (block.dropout.training and block.dropout.p):
        return False
    convolutions = filter(None, (block.conv1, block.conv2, block.conv_shortcut))
    return not (
        any(_GROUP_NORM.why_not(call, None, each, x) for each in (block.norm1, block.norm2))
        or any(_CONVOLUTION.why_not(call, None, each, x) for each in convolutions)
        or call.ops[OP].why_not_fused(x.device, x.dtype)
        or not (SILU.may_skip(call, block.nonlinearity) and Maps.of(x).is_regular)
    )


@layer(
    "diffusers.models.resnet",
    {"norm1": _GROUP_NORM, "norm2": _GROUP_NORM, "nonlinearity": _NONLINEARITY, "dropout": DROPOUT}
    | dict.fromkeys(("conv1", "conv2", "conv_shortcut"), _CONVOLUTION),
)
def ResnetBlock2D(
    self: Any, call: Call, input_tensor: Tensor, temb: Any, *args: Any, **kwargs: Any
) -> Any:
    x, resamples = input_tensor, self.upsample is not None or self.downsample is not None
    is_usual = self.time_embedding_norm == "default" and self.time_emb_proj is not None
    if args or kwargs or resamples or not is_usual:
        return NotImplemented
    if _can_skip_all(call, self, x, temb) and temb.dim() == 2 and len(temb) in (1, len(x)):
        of_time = _of_time(self, temb)
        if of_time.dtype == x.dtype and not of_time.requires_grad:  # As a hook may make it.
            return as_stock(call, resnet_block(call, self, Maps.of(x), of_time))
    branch = self.conv1(_activated(call, self, self.norm1, x))
    branch = _activated(call, self, self.norm2, branch + _of_time(self, temb)[:, :, None, None])
    branch = self.conv2(self.dropout(branch))
    if self.conv_shortcut is not None:
        x = self.conv_shortcut(x.contiguous() if self.training else x)
    return x + branch if self.output_scale_factor == 1 else (x + branch) / self.output_scale_factor


def _for_cublas(call: Call) -> Call:
    """Keeps the linear op from products with so little after them, unless it can fuse a LoRA."""
    return call if call.adapted else also_refusing(call, ((LINEAR_OP, True, "they are narrow"),))


def _feed_forward(call: Call, module: Any, x: Tensor) -> Branch:
    ((geglu, last),) = plain_shells(call, module)
    if geglu is None or "gelu" in vars(geglu) or (call.unskippable and geglu in call.unskippable):
        out: Tensor = module(x)
        return out
    whole = {"module": geglu.proj, "input": x}
    if is_ready(call, whole) and launched(call, fused := gated_halves(whole, "gelu", gate=1)):
        return {"module": last, "input": fused["result"]}
    value, gate = project(call, whole)[0].chunk(2, dim=-1)
    return {"module": last, "input": value * functional.gelu(gate)}


@layer(
    "diffusers.models.attention",
    {
        **dict.fromkeys(("norm1", "norm2", "norm3"), LAYER),
        **shell_parts("ff"),
        "ff.net.0": _GEGLU,
        **linears("ff.net.0.proj"),
    },
)
def BasicTransformerBlock(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    attention_mask: Tensor | None = None,
    encoder_hidden_states: Tensor | None = None,
    encoder_attention_mask: Tensor | None = None,
    timestep: Any = None,
    cross_attention_kwargs: Any = None,
    class_labels: Any = None,
    added_cond_kwargs: Any = None,
) -> Any:
    others = cross_attention_kwargs or {}
    is_usual = self.norm_type == "layer_norm" and self.pos_embed is None
    if not is_usual or self._chunk_size is not None or hidden_states.dim() != 3:
        return NotImplemented
    if "gligen" in others or "scale" in others:
        return NotImplemented
    x, text = hidden_states.contiguous(), encoder_hidden_states  # As stock's first sum leaves it.
    plain = _for_cublas(call)
    for norm, attention, context, mask in (
        (self.norm1, self.attn1, text if self.only_cross_attention else None, attention_mask),
        (self.norm2, self.attn2, text, encoder_attention_mask),
    ):
        if attention is not None:
            normed, x = norm_modulate(call, LAYER, norm, x, forks=True)
            given: dict[str, Any] = {"encoder_hidden_states": context, "attention_mask": mask}
            x = added(plain, x, deferred(call, attention, normed, **given, **others))
    normed, x = norm_modulate(call, LAYER, self.norm3, x, forks=True)
    return added(plain, x, _feed_forward(call, self.ff, normed))


@layer(
    GENERIC,
    PROJECTIONS,
    processors=(f"{GENERIC}:AttnProcessor2_0",),
    other_processors=(f"{GENERIC}:FusedAttnProcessor2_0",),
    calls=("prepare_attention_mask",),
)
def Attention(
    self: Any,
    call: Call,
    hidden_states: Tensor,
    encoder_hidden_states: Tensor | None = None,
    attention_mask: Tensor | None = None,
    **others: Any,
) -> Any:
    x, mask = hidden_states, attention_mask
    norms = self.spatial_norm, self.group_norm, self.norm_cross, self.norm_q, self.norm_k
    has_more = any(norms) or self.residual_connection or self.rescale_output_factor != 1
    if others or has_more or x.dim() != 3:
        return NotImplemented
    context = x if encoder_hidden_states is None else encoder_hidden_states
    if len(context) != len(x):
        return NotImplemented
    if mask is not None:
        mask = self.prepare_attention_mask(mask, context.shape[1], len(x))
        mask = mask.view(len(x), self.heads, -1, mask.shape[-1])
    inputs = (self.to_q, x), (self.to_k, context), (self.to_v, context)
    three = [{"module": module, "input": given} for module, given in inputs]
    q, k, v = project(call := _for_cublas(call), *three)
    q, k = [torch.unflatten(each, 2, (self.heads, -1)) for each in (q, k)]
    return project_out(call, self, attend(call, self, q, k, v, mask, has_backends=False))
