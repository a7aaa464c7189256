"""Digests that stay on their devices until the run is over."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from ..formats.trace import DIGITS, MAX_ROWS, Value
from ..spec import dtype_name
from ..support.files import sha256_hex
from ..support.torch_private import is_wrapper, unobserved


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

    def of(self, value: Tensor | float | str, *, whole: bool = False) -> Pending:
        """Unless `whole`, a tensor gets one for each index of a first axis that may be a batch."""
        if not isinstance(value, Tensor):
            return Pending(type(value).__name__, (), sha256_hex(repr(value).encode())[:DIGITS])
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
        """With one copy from each device."""
        for device, waiting in self._waiting.items():
            if device.type == "cuda":
                torch.cuda.synchronize(device)  # They may have been made on any stream.
            numbers = iter(torch.cat([digests for _, digests in waiting]).tolist())
            for pending, digests in waiting:
                own = (next(numbers) % 2**64 for _ in range(len(digests)))
                pending.digests = "".join(f"{number:0{DIGITS}x}" for number in own)
        self._waiting.clear()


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
