"""Attention over a text stream and an image stream, joined."""

import sys
from typing import Any

import torch
from torch import Tensor

from .attention import PROJECTIONS, projected
from .interface import Call
from .linears import DEVICES, is_ready, linears
from .norms import RMS, Norm
from .projections import project, side_by_side
from .rotary import NO_ANGLES, Angles, Heads, norm_rotate, queries_and_keys

NORMS = ("norm_q", "norm_k", "norm_added_q", "norm_added_k")
JOINT_PROJECTIONS = PROJECTIONS | linears(
    "add_q_proj", "add_k_proj", "add_v_proj", "to_added_qkv", "to_add_out"
)


def heads_in_pairs(home: str, norm: Norm = RMS) -> Heads:
    """Describes a processor that calls the `apply_rotary_emb` of the module `home`."""

    def rotate(x: Tensor, embedding: Any) -> Any:
        return sys.modules[home].apply_rotary_emb(x, embedding, sequence_dim=1)

    return Heads(norm, across=False, rotation="pairs", rotate=rotate)


def joint_heads(
    call: Call,
    heads: Heads,
    module: Any,
    size: int,
    image: tuple[Tensor, Angles],
    text: tuple[Tensor, Angles],
    *,
    text_first: bool = True,
    is_fused: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the q, k and v of both streams. Each is its rows and their angles.

    With `is_fused`, the module has one projection for each stream.
    """
    (x, of_image), (y, of_text), order = image, text, -1 if text_first else 1
    if is_fused:
        both = {"module": module.to_qkv, "input": x}, {"module": module.to_added_qkv, "input": y}
        first, second = project(call, *both)
        (q, k, v, text_q, text_k, text_v), values = first.chunk(3, -1) + second.chunk(3, -1), None
    else:
        six = (
            {"module": module.to_q, "input": x},
            {"module": module.to_k, "input": x},
            {"module": module.to_v, "input": x},
            {"module": module.add_q_proj, "input": y},
            {"module": module.add_k_proj, "input": y},
            {"module": module.add_v_proj, "input": y},
        )
        may_join = x.device.type in DEVICES and is_ready(call, *six)
        values = side_by_side(1, *six[2::3][::order]) if may_join else None
        q, k, v, text_q, text_k, text_v = project(call, *six)
    queries = (module.norm_q, q, of_image), (module.norm_added_q, text_q, of_text)
    keys = (module.norm_k, k, of_image), (module.norm_added_k, text_k, of_text)
    return (
        norm_rotate(call, heads, size, *queries[::order]),
        norm_rotate(call, heads, size, *keys[::order]),
        torch.cat([v, text_v][::order], dim=1) if values is None else values,
    )


def flux_heads(
    call: Call, heads: Heads, module: Any, image: Tensor, text: Tensor | None, embedding: Any
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the q, k and v of a Flux model, whose embedding is of the text and the image."""
    if text is None:
        q, k, v = projected(call, module, image)
        return *queries_and_keys(call, heads, module, module.head_dim, q, k, embedding), v
    of_text = of_image = NO_ANGLES
    if embedding is not None:
        (cos, sin), rows = embedding, text.shape[1]
        extent = heads.angles(embedding, module.head_dim)[3] if cos.dim() == 2 else None
        first, second = (cos[:rows], sin[:rows]), (cos[rows:], sin[rows:])
        of_text = first, first[0], first[1], extent and (1, first[0].shape[0], 1)
        of_image = second, second[0], second[1], extent and (1, second[0].shape[0], 1)
    streams, is_fused = ((image, of_image), (text, of_text)), module.fused_projections
    return joint_heads(call, heads, module, module.head_dim, *streams, is_fused=is_fused)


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
