"""The claims hold for NaN, infinities, signed zeros and subnormals."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from ..measure import require_claims
from ..subject import Subject, changed, floating


def _sprinkled(tensor: Tensor, *values: float) -> Tensor:
    """Sparsely, so that most sums stay finite and one that should not is noticed."""
    flat = tensor.flatten().clone()
    for start, value in enumerate(values):
        flat[start * 7 :: 499] = value
    return flat.view(tensor.shape)


_VALUES: dict[str, Callable[[Tensor], Tensor]] = {
    "NaN": lambda t: _sprinkled(t, torch.nan),
    "infinities": lambda t: _sprinkled(t, torch.inf, -torch.inf),
    "signed zeros": lambda t: torch.zeros_like(t).copysign(t),
    "subnormals": lambda t: (t.double() * (torch.finfo(t.dtype).tiny / 8)).to(t.dtype),
}


def _holds_for(subject: Subject, change: Callable[[Tensor], Tensor]) -> None:
    subject.on_each_probe(
        lambda case, inputs: require_claims(
            subject, case, changed(inputs, change, list(floating(inputs)))
        )
    )


CHECKS: dict[str, Callable[[Subject], str | None]] = {
    name: partial(_holds_for, change=change) for name, change in _VALUES.items()
}
