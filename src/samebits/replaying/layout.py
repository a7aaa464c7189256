"""Describes arguments or results by all but their tensors' bytes, and makes others like them."""

from collections.abc import Iterator, Sequence
from itertools import repeat
from operator import mul
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Parameter

SCALARS = frozenset({type(None), bool, int, float, str, torch.dtype, torch.device, torch.Size})
PLAIN = frozenset({Tensor, Parameter})

_ALIGNMENT = 256  # Libraries pick their kernels by an address's alignment, up to this.

Structure = tuple[Any, ...]


class Unknown(Exception):
    """Names something whose effect a graph might not repeat."""


def flatten(value: Any, tensors: list[Tensor]) -> Structure:
    """Appends a value's tensors to a list, and returns all the rest of it."""
    kind = type(value)
    if kind in PLAIN:
        tensors.append(value)
        return (Tensor,)
    if kind in SCALARS:
        return kind, value, kind is float and value.hex()  # -0.0 equals 0.0.
    if kind is tuple or kind is list:
        return kind, *map(flatten, value, repeat(tensors))
    if kind is dict:
        return kind, tuple(value), *map(flatten, value.values(), repeat(tensors))
    raise Unknown(f"it takes or returns a {kind.__name__}")


def rebuilt(structure: Structure, tensors: Iterator[Any]) -> Any:
    kind, *parts = structure
    if kind is Tensor:
        return next(tensors)
    if kind is dict:
        return dict(zip(parts[0], map(rebuilt, parts[1:], repeat(tensors)), strict=True))
    return parts[0] if kind in SCALARS else kind(map(rebuilt, parts, repeat(tensors)))


class Layout(NamedTuple):
    """Where tensors lie. Those that share a storage share a span of memory.

    Attributes:
        spans: The bytes from an aligned address to each span's start, and its length.
        views: Each tensor's span, bytes from its start, shape, strides, dtype and `requires_grad`.
    """

    spans: tuple[tuple[int, int], ...]
    views: tuple[tuple[int, int, torch.Size, tuple[int, ...], torch.dtype, bool], ...]

    @classmethod
    def of(cls, tensors: Sequence[Tensor], device: torch.device) -> tuple["Layout", list[int]]:
        """Returns it with the address of each span."""
        storages: dict[int, int] = {}
        starts, ends, found = list[int](), list[int](), []
        for x in tensors:
            if x.device != device or x.layout != torch.strided or x.is_nested or not x.numel():
                raise Unknown(f"it takes or returns a tensor that is not a dense one on {device}")
            if x.is_conj() or x.is_neg():
                raise Unknown("it takes or returns a lazily negated tensor")
            start, shape, strides = x.data_ptr(), x.shape, x.stride()
            end = start + (sum(map(mul, shape, strides)) - sum(strides) + 1) * x.itemsize
            span = storages.setdefault(x.untyped_storage().data_ptr(), len(starts))
            if span == len(starts):
                starts.append(start)
                ends.append(end)
            else:
                starts[span], ends[span] = min(starts[span], start), max(ends[span], end)
            found.append((span, start, shape, strides, x.dtype, x.requires_grad))
        spans = [(start % _ALIGNMENT, end - start) for start, end in zip(starts, ends, strict=True)]
        views = [(each[0], each[1] - starts[each[0]], *each[2:]) for each in found]
        return cls(tuple(spans), tuple(views)), starts

    def allocate(self, device: torch.device) -> tuple[list[Tensor], list[int]]:
        """Makes such tensors, none of which needs a gradient, and returns each span's address."""
        sizes = [lead + size for lead, size in self.spans]
        memory = [torch.empty(n, dtype=torch.uint8, device=device).untyped_storage() for n in sizes]
        tensors = [
            torch.empty(0, dtype=dtype, device=device).set_(
                memory[span], (self.spans[span][0] + start) // dtype.itemsize, shape, strides
            )
            for span, start, shape, strides, dtype, _ in self.views
        ]
        return tensors, [m.data_ptr() + s[0] for m, s in zip(memory, self.spans, strict=True)]
