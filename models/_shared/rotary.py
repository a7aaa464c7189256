"""The norm and rotation of queries or keys, and the concatenation of two streams of them."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from .interface import Call, Fusion, head_size
from .norms import FLOAT_RMS, Norm, mixed_norm
from .tensors import ARITHMETIC, PLAIN

NORM_ROTARY = "norm-rotary"

# A model's rotary embedding, with its cosines, sines and (batch, positions, heads) if the op takes
# them. It is worked out once for the queries and the keys.
Angles = tuple[Any, Any, Any, tuple[int, int, int] | None]
Stream = tuple[Any, Tensor, Angles]  # A norm, its input (B, S, width), and the angles of its rows.
NO_ANGLES: Angles = (None, None, None, None)


@dataclass(frozen=True)
class Heads:
    """How a model normalises and rotates its queries and keys, as a part of a layer.

    Attributes:
        across: One norm spans all heads.
        rotation: What norm-rotary calls it.
        rotate: The stock rotation, of (B, S, heads, head size) by the model's embedding.
        tables: Gives that embedding's cosines and sines for a head size, if it is not that pair.
    """

    norm: Norm
    across: bool
    rotation: str
    rotate: Callable[[Tensor, Any], Any]
    tables: Callable[[Any, int], Any] | None = None
    fused_norm: Norm = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "fused_norm", replace(self.norm, op=NORM_ROTARY))

    @property
    def kind(self) -> str | None:
        return self.norm.kind

    @property
    def fusions(self) -> tuple[Fusion, ...]:
        kernels = *self.norm.kernels, *ARITHMETIC, "sub.Tensor", "addcmul_"
        return Fusion(NORM_ROTARY, kernels), *self.norm.fusions

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        size, op = head_size(owner), call.ops[NORM_ROTARY]
        if size not in (op.HEAD_SIZES if self.across else op.NORMED_HEADS[self.norm.formula]):
            return f"its head size is {size}"
        found = self.fused_norm.operands(call, module, x, None)
        if isinstance(found, str):
            return found
        return "it has no weight" if found[1] is None else None

    def angles(self, embedding: Any, size: int) -> Angles:
        """Finds out whether the op takes an embedding: float32 tables that need no gradient."""
        if embedding is None:
            return NO_ANGLES
        cos, sin = self.tables(embedding, size) if self.tables else embedding
        shape = cos.shape
        for each in (cos, sin):
            is_plain = type(each) in PLAIN and each.dtype == torch.float32
            if (
                not is_plain
                or each.requires_grad
                or each.shape != shape
                or len(shape) not in (2, 4)
            ):
                return embedding, None, None, None
        batch, positions, heads, entries = shape if len(shape) == 4 else (1, shape[0], 1, shape[1])
        fits = entries == size // 2 or (entries == size and self.rotation == "pairs")
        return embedding, cos, sin, (batch, positions, heads) if fits else None

    def rotated(self, x: Tensor, angles: Angles) -> Any:
        return x if angles[0] is None else self.rotate(x, angles[0])


def norm_rotate(call: Call, heads: Heads, size: int, *streams: Stream) -> Any:
    """Normalises and rotates one or two streams, and joins them as (B, S, heads, size)."""
    op, kind = call.ops[NORM_ROTARY], heads.fused_norm
    sizes = op.HEAD_SIZES if heads.across else op.NORMED_HEADS[kind.formula]
    operands: list[tuple[Tensor, Tensor, Any, Any]] = []
    for norm, x, (embedding, cos, sin, extent) in streams:
        shape = x.shape
        if norm is None or len(shape) != 3 or size not in sizes or shape[2] > op.MAX_WIDTH:
            return _stock(heads, size, streams)
        if embedding is not None and not (
            extent
            and extent[0] in (1, shape[0])
            and extent[1] == shape[1]
            and (extent[2] == 1 or (extent[2] == shape[2] // size and heads.across))
            and cos.device == x.device
        ):
            return _stock(heads, size, streams)
        found = kind.operands(call, norm, x, shape[2] if heads.across else size)
        if isinstance(found, str) or found[1] is None:
            return _stock(heads, size, streams)
        operands.append((found[0], found[1], cos, sin))
    (x, weight, _, _), (then, then_weight, _, _) = operands[0], operands[-1]
    eps = streams[0][0].eps
    are_alike = x.dtype == then.dtype and weight.dtype == then_weight.dtype
    if not (are_alike and eps == streams[-1][0].eps and x.shape[::2] == then.shape[::2]):
        return _stock(heads, size, streams)
    if weight.dtype != x.dtype and kind.formula != FLOAT_RMS:
        pairs = zip(streams, operands, strict=True)
        return _joined([_mixed(call, heads, size, *stream, each[1]) for stream, each in pairs])
    return op.norm_rotary(
        *operands[0],
        head_size=size,
        eps=eps,
        norm=kind.formula,
        rotation=heads.rotation,
        then=operands[1] if len(operands) > 1 else None,
        round_once=kind.in_float,
    )


def queries_and_keys(
    call: Call, heads: Heads, module: Any, size: int, q: Tensor, k: Tensor, embedding: Any
) -> tuple[Tensor, Tensor]:
    """Passes those of one stream through an attention module's `norm_q` and `norm_k`."""
    angles = heads.angles(embedding, size)
    q = norm_rotate(call, heads, size, (module.norm_q, q, angles))
    return q, norm_rotate(call, heads, size, (module.norm_k, k, angles))


def complex_tables(freqs: Tensor, head_size: int) -> tuple[Tensor, Tensor]:
    """Splits complex numbers of (S, pairs) or (B, S, pairs)."""
    cos, sin = torch.view_as_real(freqs if freqs.dim() == 2 else freqs.unsqueeze(2)).unbind(-1)
    return cos, sin


def _stock(heads: Heads, size: int, streams: tuple[Stream, ...]) -> Tensor:
    parts = []
    for norm, x, angles in streams:
        y = (norm(x) if heads.across else x).unflatten(-1, (-1, size))
        y = y.float() if heads.norm.in_float else y
        y = heads.rotated(y if heads.across or norm is None else norm(y), angles)
        parts.append(y.to(x.dtype) if heads.norm.in_float else y)
    return _joined(parts)


def _mixed(
    call: Call, heads: Heads, size: int, norm: Any, x: Tensor, angles: Angles, weight: Tensor
) -> Any:
    """Fuses only the norm."""
    normed = mixed_norm(call, norm, x.reshape(x.shape[0], -1, weight.shape[0]), weight)
    return heads.rotated(normed.view(*x.shape[:2], -1, size), angles)


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts, dim=1)
