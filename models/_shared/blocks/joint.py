"""Attention over a text stream and an image stream, joined."""

import sys
from typing import Any

import torch
from torch import Tensor

from .._family import Plan
from .attention import projected
from .norms import RMS, Norm
from .rotary import Heads, norm_rotate, queries_and_keys

NORMS = ("norm_q", "norm_k", "norm_added_q", "norm_added_k")
TEXT_PROJECTIONS = ("add_q_proj", "add_k_proj", "add_v_proj", "to_add_out")

# What apply_rotary_emb depends on. The layers call it with one set of options.
ROTARY_FOLLOWS = (
    *("use_real", "sequence_dim == 1", "sequence_dim == 2"),
    *("use_real_unbind_dim == -1", "use_real_unbind_dim == -2"),
)

# What a Flux model's processor depends on, with the functions of `flux_code`.
FLUX_FOLLOWS = (
    *(*ROTARY_FOLLOWS, *TEXT_PROJECTIONS, "to_qkv", "to_added_qkv", "head_dim"),
    *("fused_projections", "attn.fused_projections", "hasattr(attn, 'to_added_qkv')"),
    *("added_kv_proj_dim", "attn.added_kv_proj_dim is not None"),
    *("encoder_hidden_states is not None", "image_rotary_emb is not None"),
    "encoder_hidden_states is not None and attn.added_kv_proj_dim is not None",
    "encoder_hidden_states is not None and hasattr(attn, 'to_added_qkv')",
)


def flux_code(home: str) -> tuple[str, ...]:
    names = (
        "apply_rotary_emb",
        "_get_projections",
        "_get_fused_projections",
        "_get_qkv_projections",
    )
    return tuple(f"{home}:{name}" for name in names)


def heads_in_pairs(home: str, norm: Norm = RMS) -> Heads:
    """For a processor that calls the `apply_rotary_emb` of the module `home`."""

    def rotate(x: Tensor, embedding: Any) -> Any:
        return sys.modules[home].apply_rotary_emb(x, embedding, sequence_dim=1)

    return Heads(norm, across=False, rotation="pairs", rotate=rotate)


def projected_text(module: Any, text: Tensor) -> Any:
    return module.add_q_proj(text), module.add_k_proj(text), module.add_v_proj(text)


def joined(
    plan: Plan, heads: Heads, module: Any, size: int, image: Any, text: Any, *, text_first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The q, k and v of both streams. Each stream is its own q, k, v and rotary embedding."""
    order = -1 if text_first else 1
    of_image, of_text = heads.angles(image[3], size), heads.angles(text[3], size)
    queries = (module.norm_q, image[0], of_image), (module.norm_added_q, text[0], of_text)
    keys = (module.norm_k, image[1], of_image), (module.norm_added_k, text[1], of_text)
    return (
        norm_rotate(plan, heads, size, *queries[::order]),
        norm_rotate(plan, heads, size, *keys[::order]),
        torch.cat([image[2], text[2]][::order], dim=1),
    )


def flux_heads(
    plan: Plan, heads: Heads, module: Any, image: Tensor, text: Tensor | None, embedding: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """The q, k and v of a Flux model's attention, whose embedding is of the text and the image."""
    q, k, v = projected(module, image)
    if text is None:
        return *queries_and_keys(plan, heads, module, module.head_dim, q, k, embedding), v
    if module.fused_projections:
        added = module.to_added_qkv(text).chunk(3, dim=-1)
    else:
        added = projected_text(module, text)
    of_text = of_image = None
    if embedding is not None:
        (cos, sin), rows = embedding, text.shape[1]
        of_text, of_image = (cos[:rows], sin[:rows]), (cos[rows:], sin[rows:])
    streams = (q, k, v, of_image), (*added, of_text)
    return joined(plan, heads, module, module.head_dim, *streams, text_first=True)


def rejoined(text: Tensor, image: Tensor) -> Tensor:
    """`torch.cat([text, image], 1)`, with no copy if they are the two parts of one tensor."""
    if torch.is_grad_enabled() or torch.compiler.is_compiling() or not _adjacent(text, image):
        return torch.cat([text, image], dim=1)
    batch, rows, width = text.shape
    return text.as_strided((batch, rows + image.shape[1], width), text.stride())


def _adjacent(text: Tensor, image: Tensor) -> bool:
    if type(text) is not Tensor or type(image) is not Tensor or text.dtype != image.dtype:
        return False
    (batch, rows, width), strides = text.shape, text.stride()
    return (
        (batch, width) == image.shape[::2]
        and strides == image.stride() == ((rows + image.shape[1]) * width, width, 1)
        and text.untyped_storage() is image.untyped_storage()
        and text.storage_offset() + rows * width == image.storage_offset()
    )


def parted(attended: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    """The first rows and the others, contiguous. Two slices would each pad their gradient."""
    first, second = attended.split_with_sizes([rows, attended.shape[1] - rows], dim=1)
    return first.contiguous(), second.contiguous()
