"""The norm and rotation of queries or keys, and the concatenation of two streams of them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._family import Plan
from .._family.guards import against_tensors
from .._family.offloading import parameters_of
from .._family.torch_private import parameter
from .modulation import mixed_norm
from .norms import Norm
from .ops import MAX_WIDTH, as_dtype, function_of

HEAD_SIZES = (16, 32, 64, 128)
_norm_rotary = function_of("norm-rotary")


class Angles(NamedTuple):
    """A model's rotary embedding, looked at once for both the queries and the keys.

    Attributes:
        extent: The batch, positions and heads of its tables, if norm-rotary can take them.
    """

    embedding: Any
    cos: Any = None
    sin: Any = None
    extent: tuple[int, int, int] | None = None

    def fits(self, x: Tensor, size: int) -> bool:
        if self.extent is None:
            return self.embedding is None
        (batch, positions, heads), shape = self.extent, x.shape
        fits = batch in (1, shape[0]) and positions == shape[1] and heads in (1, shape[2] // size)
        return fits and self.cos.device == x.device


Stream = tuple[Any, Tensor, Angles]  # A norm, its input (B, S, width), and the angles of its rows.
NO_ANGLES = Angles(None)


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

    def angles(self, embedding: Any, size: int) -> Angles:
        """The op takes float32 tables that need no gradient."""
        if embedding is None:
            return NO_ANGLES
        cos, sin = self.tables(embedding, size)
        shape = cos.shape
        if against_tensors(cos, sin) or cos.dtype != torch.float32 or sin.shape != shape:
            return Angles(embedding)
        if cos.requires_grad or sin.requires_grad or len(shape) not in (2, 4):
            return Angles(embedding)
        batch, positions, heads, entries = shape if len(shape) == 4 else (1, shape[0], 1, shape[1])
        fits = entries == size // 2 or (entries == size and self.rotation == "pairs")
        return Angles(embedding, cos, sin, (batch, positions, heads) if fits else None)

    def against_norm(self, plan: Plan, norm: Any, x: Tensor, width: int | None) -> str | None:
        if norm is None:
            return "there is no norm"
        if reason := plan.against(self.norm.rotation, x) or self.norm.against(norm, x, width):
            return reason
        if (weight := parameter(norm, "weight")) is None:
            return "it has no weight"
        if self.norm.is_mixed(weight, x) and (reason := plan.against(self.norm.modulation, x)):
            return reason
        return None if self.across or weight.shape[0] == 128 else "its head size is not 128"

    def against(self, plan: Plan, size: int, norm: Any, x: Tensor, angles: Angles) -> str | None:
        shape = x.shape
        if len(shape) != 3 or size not in HEAD_SIZES or shape[2] > MAX_WIDTH:
            return "its heads are of another size, or too many"
        reason = self.against_norm(plan, norm, x, shape[2] if self.across else size)
        return reason or (None if angles.fits(x, size) else "the rotary tables do not fit")

    def stock(self, size: int, norm: Any, x: Tensor, angles: Angles) -> Any:
        x = norm(x).unflatten(-1, (-1, size)) if self.across else x.unflatten(-1, (-1, size))
        return self.rotated(x if self.across or norm is None else norm(x), angles)

    def rotated(self, x: Tensor, angles: Angles) -> Any:
        return x if angles.embedding is None else self.rotate(x, angles.embedding)


def norm_rotate(plan: Plan, heads: Heads, size: int, *given: Stream) -> Any:
    """One or two streams, in order, as (B, S, heads, size)."""
    kind, streams = heads.norm, given
    first, x, _ = given[0]
    if kind.widens(first, x):
        streams = tuple([_widened(kind, *each) for each in given])
    for stream in streams:
        if heads.against(plan, size, *stream):
            return _stock(heads, size, given)
    if len(streams) > 1 and not _alike(*streams):
        return _stock(heads, size, given)
    if kind.is_mixed(parameter(first, "weight"), streams[0][1]):
        return _joined([_mixed(heads, size, *stream) for stream in streams])
    return _norm_rotary(
        *_operands(*streams[0]),
        head_size=size,
        eps=first.eps,
        norm=kind.kind,
        rotation=heads.rotation,
        then=_operands(*streams[1]) if len(streams) > 1 else None,
    )


def queries_and_keys(
    plan: Plan, heads: Heads, module: Any, size: int, q: Tensor, k: Tensor, embedding: Any
) -> tuple[Tensor, Tensor]:
    """Those of one stream, through an attention module's `norm_q` and `norm_k`."""
    angles = heads.angles(embedding, size)
    q = norm_rotate(plan, heads, size, (module.norm_q, q, angles))
    return q, norm_rotate(plan, heads, size, (module.norm_k, k, angles))


def _operands(norm: Any, x: Tensor, angles: Angles) -> tuple[Any, ...]:
    weight: Any = parameters_of(norm, x)[0]
    return x, as_dtype(weight, x.dtype), angles.cos, angles.sin


def _stock(heads: Heads, size: int, streams: tuple[Stream, ...]) -> Any:
    return _joined([heads.stock(size, *stream) for stream in streams])


def _alike(one: Stream, other: Stream) -> bool:
    (first, x, _), (last, then, _) = one, other
    of_x, of_then = parameter(first, "weight"), parameter(last, "weight")
    dtypes_agree = x.dtype == then.dtype and of_x.dtype == of_then.dtype
    return bool(dtypes_agree and first.eps == last.eps and x.shape[::2] == then.shape[::2])


def _widened(kind: Norm, norm: Any, x: Tensor, angles: Angles) -> Stream:
    return norm, x.float() if kind.widens(norm, x) else x, angles


def _mixed(heads: Heads, size: int, norm: Any, x: Tensor, angles: Angles) -> Any:
    """Only the norm is fused."""
    weight: Any = parameters_of(norm, x)[0]
    rows = x.reshape(x.shape[0], -1, weight.shape[0])
    return heads.rotated(mixed_norm(norm, weight, rows).view(*x.shape[:2], -1, size), angles)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)


def complex_tables(freqs: Tensor, head_size: int) -> tuple[Tensor, Tensor]:
    """Of (S, pairs) or (B, S, pairs)."""
    cos, sin = torch.view_as_real(freqs if freqs.dim() == 2 else freqs.unsqueeze(2)).unbind(-1)
    return cos, sin
