"""Attention over a text stream and an image stream, joined."""

import sys
from typing import Any

import torch
from torch import Tensor

from .attention import projected
from .interface import Call
from .norms import RMS, Norm
from .rotary import Heads, norm_rotate, queries_and_keys

NORMS = ("norm_q", "norm_k", "norm_added_q", "norm_added_k")


def heads_in_pairs(home: str, norm: Norm = RMS) -> Heads:
    """Describes a processor that calls the `apply_rotary_emb` of the module `home`."""

    def rotate(x: Tensor, embedding: Any) -> Any:
        return sys.modules[home].apply_rotary_emb(x, embedding, sequence_dim=1)

    return Heads(norm, across=False, rotation="pairs", rotate=rotate)


def projected_text(module: Any, text: Tensor) -> Any:
    return module.add_q_proj(text), module.add_k_proj(text), module.add_v_proj(text)


def joined(
    call: Call, heads: Heads, module: Any, size: int, image: Any, text: Any, *, text_first: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the q, k and v of both streams. Each is its own q, k, v and rotary embedding."""
    order = -1 if text_first else 1
    of_image, of_text = heads.angles(image[3], size), heads.angles(text[3], size)
    queries = (module.norm_q, image[0], of_image), (module.norm_added_q, text[0], of_text)
    keys = (module.norm_k, image[1], of_image), (module.norm_added_k, text[1], of_text)
    return (
        norm_rotate(call, heads, size, *queries[::order]),
        norm_rotate(call, heads, size, *keys[::order]),
        torch.cat([image[2], text[2]][::order], dim=1),
    )


def flux_heads(
    call: Call, heads: Heads, module: Any, image: Tensor, text: Tensor | None, embedding: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the q, k and v of a Flux model, whose embedding is of the text and the image."""
    q, k, v = projected(module, image)
    if text is None:
        return *queries_and_keys(call, heads, module, module.head_dim, q, k, embedding), v
    if module.fused_projections:
        added = module.to_added_qkv(text).chunk(3, dim=-1)
    else:
        added = projected_text(module, text)
    of_text = of_image = None
    if embedding is not None:
        (cos, sin), rows = embedding, text.shape[1]
        of_text, of_image = (cos[:rows], sin[:rows]), (cos[rows:], sin[rows:])
    streams = (q, k, v, of_image), (*added, of_text)
    return joined(call, heads, module, module.head_dim, *streams, text_first=True)


def rejoined(text: Tensor, image: Tensor) -> Tensor:
    """Returns `torch.cat([text, image], 1)`, with no copy if they are the parts of one tensor."""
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
    """Returns the first rows and the others, contiguous. Two slices would pad their gradients."""
    first, second = attended.split_with_sizes([rows, attended.shape[1] - rows], dim=1)
    return first.contiguous(), second.contiguous()
