"""Compares a kernel with torch's, once for each kind of call in this process.

torch's libraries choose their kernels by shape, and choose otherwise in each release. So no kernel
of ours serves a kind of call before it has given torch's bytes for one.
"""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

import torch
from torch import Tensor

from ._torch import (
    without_autocast,
    without_dispatch_modes,
    without_function_modes,
    without_transforms,
)

Outcome = TypeVar("Outcome")

IN_CAPTURE = "its first call is inside a CUDA graph's capture"
_MOST_KINDS = 1 << 14  # A server may see new shapes for ever.
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Once(Generic[Outcome]):
    """Remembers what `compare(*kind)` found.

    `compare` makes its own inputs, since a caller's may be zeros, on which any two kernels agree.
    It returns None if it learned nothing, and is then asked again.
    """

    def __init__(self, compare: Callable[..., Outcome | None]) -> None:
        self._compare = compare
        self.outcomes: dict[tuple[Hashable, ...], Outcome] = {}

    def __call__(self, *kind: Hashable) -> Outcome | None:
        """Returns the outcome, or None if there is none yet, as inside a CUDA graph's capture."""
        outcome = self.outcomes.get(kind)
        if outcome is not None or is_capturing():
            return outcome
        # Whatever records or transforms the caller's operations must not see these.
        with (
            without_function_modes(),
            without_dispatch_modes(),
            without_transforms(),
            without_autocast(),
            torch.no_grad(),
        ):
            outcome = self._compare(*kind)
        if outcome is not None:
            if len(self.outcomes) >= _MOST_KINDS:
                self.outcomes.clear()
            self.outcomes[kind] = outcome
        return outcome


def is_capturing() -> bool:
    return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()


def normal_source(device: torch.device, dtype: torch.dtype) -> Callable[..., Tensor]:
    """Returns a function from sizes to seeded normal values. It has a generator of its own."""
    generator = torch.Generator(device).manual_seed(0)
    return lambda *sizes: torch.randn(sizes, generator=generator, device=device, dtype=dtype)


def same_bytes(a: Tensor, b: Tensor) -> bool:
    integers = _INTEGERS[a.element_size()]
    return torch.equal(a.view(integers), b.view(integers))
