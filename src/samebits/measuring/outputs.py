"""What a model or a pipeline returns, as tensors to compare."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import SamebitsError
from ..support.nested import leaves
from ..tracing.values import parts_of
from .values import as_real


def tensors_of(output: Any, device: str | None = None) -> dict[str, Tensor]:
    """Copies each tensor, array, picture and number in it, by its path.

    They are copies since the next run may write to the same memory.
    """
    found = {
        path: as_real(tensor.detach()).to(device, copy=True)
        for path, part in parts_of(output, "output")
        if (tensor := _as_tensor(part)) is not None
    }
    if not any(tensor.numel() for tensor in found.values()):
        raise SamebitsError("the output has no elements to compare")
    return found


def refuse_opaque(output: Any) -> None:
    """Raises if it holds a value that `tensors_of` could neither read nor look into."""
    for path, leaf in leaves(output, "output"):
        is_read = isinstance(leaf, str | None) or _as_tensor(leaf) is not None
        if not (is_read or (getattr(leaf, "__dict__", None) and not callable(leaf))):
            raise SamebitsError(
                f"{path} has type {type(leaf).__name__}; "
                "expected tensors, alone or in tuples, lists, dicts and other objects"
            )


def _as_tensor(part: Any) -> Tensor | None:
    """Converts a number, an array, a picture or a list of pictures."""
    if isinstance(part, Tensor):
        return part
    if isinstance(part, int | float):
        return torch.tensor(part, dtype=torch.float64)
    if isinstance(part, list) or hasattr(type(part), "__array_interface__"):
        array = np.array(part, order="C")
        return torch.from_numpy(array) if array.dtype.kind in "biufc" else None
    return None
