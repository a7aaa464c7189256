"""Digests that stay on their devices until the run is over."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..formats.trace import DIGITS, MAX_ROWS, Value
from ..spec import dtype_name
from ..support.files import sha256_hex
from ..support.nested import leaves
from ..support.torch_private import is_wrapper, unobserved

_PLAIN = (int, float, complex, str, bytes, Enum, type, torch.dtype, torch.device)
_OBJECTS_DEEP = 3  # Further in, an object counts as unreadable: it may lead to the whole process.


@dataclass(eq=False, slots=True)
class Pending:
    dtype: str
    shape: tuple[int, ...]
    digests: Tensor | str | None

    @property
    def value(self) -> Value:
        assert not isinstance(self.digests, Tensor)
        return Value(self.dtype, self.shape, self.digests)


class Digests:
    def __init__(self, digest: Callable[[Tensor], Tensor]) -> None:
        self._digest = digest
        self._waiting: dict[torch.device, list[tuple[Pending, Tensor]]] = defaultdict(list)

    def of(self, value: Any, *, whole: bool = False) -> Pending:
        """Digests a value. Unless `whole`, each index of a first axis gets a digest of its own."""
        if not isinstance(value, Tensor):
            return _of_host_value(value)
        dtype = dtype_name(value.dtype)
        if not is_readable(value):
            return Pending(dtype, (), None)
        with unobserved():
            tensor = value.detach()
            by_row = not whole and tensor.dim() and len(tensor) <= MAX_ROWS
            digests = self._digest(tensor if by_row else tensor[None])
        pending = Pending(dtype, tuple(tensor.shape), digests)
        self._waiting[digests.device].append((pending, digests))
        return pending

    def read_back(self) -> None:
        """Brings the digests to the host, with one copy from each device."""
        for device, waiting in self._waiting.items():
            if device.type == "cuda":
                torch.cuda.synchronize(device)  # They may have been made on any stream.
            numbers = iter(torch.cat([digests for _, digests in waiting]).tolist())
            for pending, digests in waiting:
                own = (next(numbers) % 2**64 for _ in range(len(digests)))
                pending.digests = "".join(f"{number:0{DIGITS}x}" for number in own)
        self._waiting.clear()


def parts_of(value: Any, path: str, depth: int = _OBJECTS_DEEP) -> Iterator[tuple[str, Any]]:
    """Yields what a result holds, also in objects such as a KV cache. Images count as one batch."""
    for name, leaf in leaves(value, path, is_leaf=_are_images):
        is_open = not (isinstance(leaf, (Tensor, *_PLAIN)) or _is_array(leaf) or callable(leaf))
        if depth and is_open and getattr(leaf, "__dict__", None):
            for key, each in vars(leaf).items():
                yield from parts_of(each, f"{name}.{key}", depth - 1)
        else:
            yield name, leaf


def _of_host_value(value: Any) -> Pending:
    kind = type(value).__name__
    if isinstance(value, _PLAIN):
        return Pending(kind, (), _digest(repr(value).encode()))
    if isinstance(value, torch.Generator):
        return Pending(kind, (), _digest(value.get_state().numpy().tobytes()))
    if not (_is_array(value) or _are_images(value)):
        return Pending(kind, (), None)
    array = np.asarray(value)
    if array.dtype.hasobject:
        return Pending(kind, (), None)
    rows = array if array.ndim and len(array) <= MAX_ROWS else [array]
    digests = "".join(_digest(row.tobytes()) for row in rows)
    return Pending(f"NumPy's {array.dtype}", array.shape, digests)


def _digest(content: bytes) -> str:
    return sha256_hex(content)[:DIGITS]


def _is_array(value: Any) -> bool:
    """Returns whether it is NumPy's, or one of PIL's images."""
    return hasattr(type(value), "__array_interface__")


def _are_images(value: Any) -> bool:
    return isinstance(value, list) and _stacked_shape(value) is not None


def _stacked_shape(value: Any, depth: int = 2) -> tuple[int, ...] | None:
    """Returns the shape of an array, or of a list of arrays or of videos that are all alike."""
    if not (depth and isinstance(value, list)):
        return np.shape(value) if _is_array(value) else None
    shapes = {_stacked_shape(each, depth - 1) for each in value}
    shape = shapes.pop() if len(shapes) == 1 else None
    return None if shape is None else (len(value), *shape)


def is_readable(tensor: Tensor) -> bool:
    if is_wrapper(tensor) or torch.nn.parameter.is_lazy(tensor):
        return False
    dense = tensor.layout == torch.strided and not (tensor.is_nested or tensor.is_quantized)
    if not (dense and (tensor.is_cpu or tensor.is_cuda)):
        return False
    if tensor.is_cuda and torch.cuda.is_current_stream_capturing():  # No kernel runs then.
        return False
    # FSDP frees a weight's memory, and leaves its shape.
    return tensor.untyped_storage().nbytes() > 0 or tensor.numel() == 0
