"""Lets autograd save a frozen weight by its name, so that a backward fetches the value again."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .weight import Weight


class _View(NamedTuple):
    shape: torch.Size
    strides: tuple[int, ...]
    offset: int


def saved_by_name(
    weight: Weight, value: Tensor, fetch: Callable[[], Tensor]
) -> torch.autograd.graph.saved_tensors_hooks:
    """Returns a context for one op on `value`, whose formula stays torch's own."""
    address, start, version = (
        value.untyped_storage().data_ptr(),
        value.storage_offset(),
        weight.version,
    )

    def pack(saved: Tensor) -> _View | Tensor:
        if saved.untyped_storage().data_ptr() != address:
            return saved.detach()
        return _View(saved.shape, saved.stride(), int(saved.storage_offset() - start))

    def unpack(saved: _View | Tensor) -> Tensor:
        if not isinstance(saved, _View):
            return saved
        if weight.version != version:
            raise RuntimeError(
                "a weight that this backward needs has been edited since the forward"
            )
        again = fetch()
        return again.as_strided(saved.shape, saved.strides, again.storage_offset() + saved.offset)

    return torch.autograd.graph.saved_tensors_hooks(pack, unpack)
