"""Checks that only Python can make."""

from collections.abc import Sequence

from torch import Tensor

from ._torch import NORM_AUTOCASTS


def refuse_autocast(op: str, norm: str, x: Tensor) -> None:
    """Raises if CUDA autocast, which must be on, would widen x before torch's norm."""
    widens = norm == "layer" or (norm == "rms" and NORM_AUTOCASTS)
    if widens and x.is_cuda and x.element_size() < 4:
        raise ValueError(
            f"{op}: under CUDA autocast this torch computes the {norm} norm and what follows in "
            "float32; pass float32 tensors, or call it outside autocast"
        )


def unknown_option(op: str, argument: str, chosen: str, choices: Sequence[str]) -> ValueError:
    return ValueError(f"{op}: {argument} is {chosen!r}; choose from {', '.join(choices)}")
