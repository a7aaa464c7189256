"""The norm and rotation of queries or keys, and the concatenation of two streams of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._family import Plan
from .._family.guards import against_tensors
from .._family.torch_private import parameter
from .modulation import mixed_norm
from .norms import Norm
from .offloading import parameters_of
from .ops import MAX_WIDTH, function_of

Stream = tuple[Any, Tensor, Any]  # A norm, its input (B, S, width), and an embedding or None.
Tables = tuple[Tensor, Tensor]

_HEAD_SIZES = (16, 32, 64, 128)
_norm_rotary = function_of("norm-rotary")


@dataclass(frozen=True)
class Heads:
    """How a model normalises and rotates its queries and keys.

    Attributes:
        across: One norm spans all heads.
        rotation: What norm-rotary calls it.
        rotate: The stock rotation, of (B, S, heads, head size) by the model's embedding.
        tables: That embedding's cosines and sines, as norm-rotary takes them.
    """

    norm: Norm
    across: bool
    rotation: str
    rotate: Callable[[Tensor, Any], Any]
    tables: Callable[[Any, int], Any] = lambda embedding, head_size: embedding

    def against_norm(self, plan: Plan, norm: Any, x: Tensor, width: int | None) -> str | None:
        if norm is None:
            return "there is no norm"
        if reason := plan.against(self.norm.rotation, x) or self.norm.against(norm, x, width):
            return reason
        if (weight := parameter(norm, "weight")) is None:
            return "it has no weight"
        is_mixed = self.norm.kind_for(weight, x) != self.norm.kind
        if is_mixed and (reason := plan.against(self.norm.modulation, x)):
            return reason
        return None if self.across or weight.shape[0] == 128 else "its head size is not 128"

    def against(self, plan: Plan, size: int, stream: Stream, tables: Tables | None) -> str | None:
        norm, x, _ = stream
        if x.dim() != 3 or size not in _HEAD_SIZES or x.shape[2] > MAX_WIDTH:
            return "its heads are of another size, or too many"
        if reason := self.against_norm(plan, norm, x, x.shape[2] if self.across else size):
            return reason
        if tables is None:
            return None
        if against_tensors(*tables) or tables[0].dtype != torch.float32:
            return "the rotary tables are not float32"
        if tables[0].requires_grad or tables[1].requires_grad:
            return "the rotary tables need a gradient"
        shape = tables[0].shape
        batch, positions, heads, entries = shape if len(shape) == 4 else (1, shape[0], 1, shape[-1])
        fits = (
            len(shape) in (2, 4)
            and shape == tables[1].shape
            and batch in (1, x.shape[0])
            and positions == x.shape[1]
            and heads in (1, x.shape[2] // size)
            and (entries == size // 2 or (entries == size and self.rotation == "pairs"))
        )
        return None if fits and tables[0].device == x.device else "the rotary tables do not fit"

    def stock(self, size: int, norm: Any, x: Tensor, embedding: Any) -> Any:
        x = norm(x).unflatten(-1, (-1, size)) if self.across else x.unflatten(-1, (-1, size))
        x = x if self.across or norm is None else norm(x)
        return x if embedding is None else self.rotate(x, embedding)


def norm_rotate(plan: Plan, heads: Heads, size: int, *streams: Stream) -> Any:
    """One or two streams, in order, as (B, S, heads, size)."""
    tables = [None if each[2] is None else heads.tables(each[2], size) for each in streams]
    given = streams
    if heads.norm.widens(*streams[0][:2]):
        streams = tuple([_widened(heads.norm, *each) for each in streams])
    (first, x, _), (last, then, _) = streams[0], streams[-1]
    for stream, angles in zip(streams, tables, strict=True):
        if heads.against(plan, size, stream, angles):
            return _stock(heads, size, given)
    if len(streams) > 1 and not _alike(first, x, last, then):
        return _stock(heads, size, given)
    weights: list[Any] = [parameters_of(norm, rows)[0] for norm, rows, _ in streams]
    if heads.norm.kind_for(weights[0], x) != heads.norm.kind:
        return _joined([_mixed(heads, size, *each) for each in zip(streams, weights, strict=True)])
    parts = [
        (stream[1], weight.to(x.dtype), *(angles or (None, None)))
        for stream, weight, angles in zip(streams, weights, tables, strict=True)
    ]
    return _norm_rotary(
        *parts[0],
        head_size=size,
        eps=first.eps,
        norm=heads.norm.kind,
        rotation=heads.rotation,
        then=parts[1] if len(parts) > 1 else None,
    )


def _stock(heads: Heads, size: int, streams: tuple[Stream, ...]) -> Any:
    return _joined([heads.stock(size, *stream) for stream in streams])


def _alike(first: Any, x: Tensor, last: Any, then: Tensor) -> bool:
    of_x, of_then = parameter(first, "weight"), parameter(last, "weight")
    dtypes_agree = x.dtype == then.dtype and of_x.dtype == of_then.dtype
    return bool(dtypes_agree and first.eps == last.eps and x.shape[::2] == then.shape[::2])


def _widened(kind: Norm, norm: Any, x: Tensor, embedding: Any) -> Stream:
    return norm, x.float() if kind.widens(norm, x) else x, embedding


def _mixed(heads: Heads, size: int, stream: Stream, weight: Any) -> Any:
    """Only the norm is fused."""
    norm, x, embedding = stream
    rows = x.reshape(x.shape[0], -1, weight.shape[0])
    x = mixed_norm(norm, weight, rows).view(*x.shape[:2], -1, size)
    return x if embedding is None else heads.rotate(x, embedding)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def complex_tables(freqs: Tensor, head_size: int) -> Tables:
    """Of (S, pairs) or (B, S, pairs)."""
    cos, sin = torch.view_as_real(freqs if freqs.dim() == 2 else freqs.unsqueeze(2)).unbind(-1)
    return cos, sin
