"""Compares a fusion with stock code, before it first serves a kind of call in this process.

`kernelize` checks nothing, and another GPU or torch may add or round otherwise.
"""

import math
from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from ._once import IN_CAPTURE, Once, normal_source, same_bytes

ROWS = 256  # Another order of a sum shows in only some rows.

Form = Callable[..., Tensor]
Shapes = tuple[tuple[int, ...], ...]


def why_not_equal(
    fused: Form, stock: Form, like: Tensor, shapes: Shapes, option: Hashable
) -> str | None:
    """Says why `fused` may not stand for `stock`, on operands with the dtype and device of `like`.

    Both take operands of those shapes, and then the option.
    """
    is_equal = _once(fused, stock, like.device, like.dtype, shapes, option)
    if is_equal is None:
        return IN_CAPTURE
    return None if is_equal else "the op has other bytes than stock code here"


def _compare(
    fused: Form,
    stock: Form,
    device: torch.device,
    dtype: torch.dtype,
    shapes: Shapes,
    option: object,
) -> bool:
    """Tries float32 too, since a half type hides most changes in a sum's order."""
    normal = normal_source(device, torch.float32)
    for each in [dtype, torch.float32] * math.ceil(ROWS / shapes[0][0]):
        operands = [normal(*shape).mul_(3).to(each) for shape in shapes]
        found, expected = fused(*operands, option), stock(*operands, option)
        if found.dtype != expected.dtype or not same_bytes(found, expected):
            return False
    return True


_once = Once(_compare)
