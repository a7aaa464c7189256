"""Finds the calls whose inputs lie in memory otherwise than a graph was compiled for."""

from collections.abc import Collection, Sequence
from typing import Any

from torch import Tensor

ALIGNMENT = 16


def overlap(inputs: Sequence[Any], written: Collection[int], tensors: Collection[int]) -> bool:
    """Tells whether an input that is written shares memory with another of the `tensors`.

    It goes by addresses, since two storages can cover the same memory, as from NumPy or DLPack.
    """
    spans = {place: _span(inputs[place]) for place in tensors}
    for place in written:
        start, stop = spans[place]
        for other, (other_start, other_stop) in spans.items():
            if other_start < stop and start < other_stop and other != place:
                return True
    return False


def _span(tensor: Tensor) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    try:
        start = storage.data_ptr()
    except RuntimeError:  # A subclass that wraps other tensors has no memory of its own.
        return -id(storage), 1 - id(storage)
    return start, start + storage.nbytes()


def taken_for_aligned(inputs: Sequence[Any]) -> list[int]:
    """Returns the places of the activations that Inductor would copy if they came unaligned.

    Eager's norms and sums add in another order where their input is not aligned.
    """
    plain = ((place, x) for place, x in enumerate(inputs) if type(x) is Tensor and x.is_cuda)
    return [place for place, x in plain if x.storage_offset() * x.element_size() % ALIGNMENT == 0]
