"""Compares our sum with F.linear's, before the kernel first serves a kind of call.

cuBLAS picks its kernel by the whole shape, and some split k. So torch computes a product of that
shape. Its input repeats a few rows, and our kernel computes only those.
"""

from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._lists import MULTIPLY, flatten
from ._once import Once, normal_source, same_bytes
from ._product import Product

Sizes = tuple[int, ...]

_ROWS = 64
_RUNS = 4  # A comparison allocates a byte for each element.
_LARGE = 2.0**14


def _agrees(
    index: int,
    dtype: torch.dtype,
    settings: Hashable,
    shape: Sizes,
    strides: Sizes,
    weight_shape: Sizes,
    weight_strides: Sizes,
    has_bias: bool,
    is_trained: bool,
) -> bool:
    device = torch.device("cuda", index)
    normal = normal_source(device, dtype)
    outputs, depth = weight_shape
    weight = normal(outputs, weight_strides[0])[:, :depth]
    bias, rows = normal(outputs) if has_bias else None, normal(_ROWS, depth)
    # In every other row the last term cancels a large first one. Then nearly each result, and not
    # one in a thousand, shows in which order the terms between were added.
    rows[::2, 0], rows[::2, -1], weight[:, -1] = _LARGE, -_LARGE, weight[:, 0]

    x = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    for part in _periods(x):
        part.copy_(rows[: part.shape[-2]])
    late = None if x.dim() == 2 or x.is_contiguous() else bias  # As arguments.cpp has it.
    # matmul takes another way for a weight that requires a gradient, even if none is recorded.
    expected = functional.linear(x, weight.detach().requires_grad_(is_trained), bias)
    del x

    tensors, numbers, scalings, _ = flatten([Product(rows, weight, bias if late is None else None)])
    ours = rows.new_empty(_ROWS, outputs)
    if MULTIPLY(tensors, [ours], numbers, scalings, True, False):
        return False
    ours = ours if late is None else ours + late
    return all(
        same_bytes(part, ours[: part.shape[-2]].expand_as(part)) for part in _periods(expected)
    )


def _periods(x: Tensor) -> tuple[Tensor, ...]:
    """Views each sample's rows as a few runs of whole periods, and as one that is cut short."""
    x = torch.atleast_2d(x)
    whole = x.shape[-2] // _ROWS
    periods = x[..., : whole * _ROWS, :].unflatten(-2, (whole, _ROWS))
    return *periods.chunk(_RUNS, -3), x[..., whole * _ROWS :, :]


def _if_there_is_room(*kind: Any) -> bool | None:
    try:
        # matmul takes another way for a weight that was made in inference mode.
        with torch.inference_mode(False), torch.no_grad():
            return _agrees(*kind)
    except torch.OutOfMemoryError:
        return None


agrees = Once(_if_there_is_room)
