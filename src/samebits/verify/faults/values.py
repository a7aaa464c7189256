"""The claims hold for NaN, infinities, signed zeros and subnormals."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..measure import require_claims
from ..outcome import Skip
from ..subject import Subject, changed, floating


def _sprinkled(tensor: Tensor, *values: float) -> Tensor:
    """Puts the values in sparsely, so that most sums stay finite and one that should not shows."""
    flat = tensor.flatten().clone()
    for start, value in enumerate(values):
        flat[start * 7 :: 499] = value
    return flat.view(tensor.shape)


_VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "NaN": lambda t: _sprinkled(t, torch.nan),
    "infinities": lambda t: _sprinkled(t, torch.inf, -torch.inf),
    "signed zeros": lambda t: torch.zeros_like(t).copysign(t),
}


def _holds_for(subject: Subject, change: Callable[[Tensor], Tensor]) -> None:
    subject.on_each_probe(
        lambda case, inputs: require_claims(
            subject, case, changed(inputs, change, list(floating(inputs)))
        )
    )


def _subnormals(subject: Subject) -> None:
    smallest = torch.ones(1, dtype=torch.int32, device=subject.device).view(torch.float32)
    if not (smallest + smallest).view(torch.int32):
        raise Skip("torch.set_flush_denormal is on, so the reference loses subnormals")
    _holds_for(subject, lambda t: (t.double() * (torch.finfo(t.dtype).tiny / 8)).to(t.dtype))


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    **{name: partial(_holds_for, change=change) for name, change in _VALUES.items()},
    "subnormals": _subnormals,
}
