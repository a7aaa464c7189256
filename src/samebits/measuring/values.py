"""The tensors in a forward's nested inputs and outputs."""

import copy
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor

from ..errors import SamebitsError
from ..support.nested import leaves
from ..verify.compare import compare

T = TypeVar("T")

_SLICE = 2**24  # Elements widened to float64 at a time. A whole video would take gigabytes.


def copy_of(inputs: T, shared: Iterable[object] = ()) -> T:
    """Copies the inputs, with their strides, their shared storage and their generators' states.

    The copy holds the very objects in `shared`.
    """
    memo: dict[int, Any] = {id(each): each for each in shared}
    try:
        for _, leaf in leaves(inputs):
            if isinstance(leaf, Tensor) and not leaf.is_leaf:  # deepcopy refuses these.
                memo[id(leaf)] = copy.deepcopy(leaf.detach(), memo)
        return copy.deepcopy(inputs, memo)
    except torch.OutOfMemoryError:
        raise
    except (TypeError, RuntimeError) as error:
        raise SamebitsError(f"each run needs a copy of the inputs, which failed: {error}") from None


def count_unlike(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> int:
    return sum(unlike(actual.get(path), expected.get(path)) for path in {*actual, *expected})


def relative_error(actual: Mapping[str, Tensor], expected: Mapping[str, Tensor]) -> float:
    """Returns the error of all tensors as one vector, or infinity if they do not pair up."""
    shapes = [{path: tensor.shape for path, tensor in each.items()} for each in (actual, expected)]
    if shapes[0] != shapes[1]:
        return math.inf
    difference, size = 0.0, 0.0
    for path in expected:
        slices = (each[path].flatten().split(_SLICE) for each in (actual, expected))
        for ours, theirs in zip(*slices, strict=True):
            a, b = ours.double(), theirs.double()
            is_same = (a == b) | (a.isnan() & b.isnan())
            difference += float((a - b).where(~is_same, 0).square().sum())
            size += float(b.nan_to_num(0, 0, 0).square().sum())
    return math.sqrt(difference / size) if size else math.inf if difference else 0.0


def unlike(a: Tensor | None, b: Tensor | None) -> int:
    """Counts the elements that differ.

    All do if one tensor is missing, or has another shape or dtype.
    """
    if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
        return max(each.numel() for each in (a, b) if each is not None)
    return compare(as_real(a), as_real(b)).differ


def as_real(tensor: Tensor) -> Tensor:
    """Views each complex number as two elements."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
