"""Runs a model or a pipeline within a budget of memory, with the same bytes."""

from typing import TYPE_CHECKING, Any

from ..patching.target import Target
from ..support.forks import LOADING
from .sizes import parse_size

if TYPE_CHECKING:
    import torch

    from .placement import Placement


def place(
    model: Any,
    max_memory: str | int | None = None,
    *,
    device: "str | int | torch.device | None" = None,
) -> "Placement":
    """Puts a model or a pipeline on a device, in place of `.to(device)` and of offloading.

    Weights that do not fit are coded without loss or streamed from the host, so the outputs keep
    their bytes. Call it again to change the budget, or to take in a component that is new.

    Args:
        model: A pipeline, or any `torch.nn.Module`.
        max_memory: For its weights and activations together, as "22GB", "20GiB" or a number of
            bytes. By default it may use whatever is free on the device.
        device: By default the current GPU, or the CPU if there is none.

    Raises:
        SamebitsError: The budget is too small, or the model is offloaded or has no weights loaded.
            After this or any other error the model is as it was.
    """
    target, budget = Target.of(model), None if max_memory is None else parse_size(max_memory)
    with LOADING:
        from .applying import apply  # It imports torch.
    return apply(model, target, budget, device)


def unplace(model: Any) -> None:
    """Makes the weights plain tensors again, on the devices where `place` found them."""
    target = Target.of(model)
    with LOADING:
        from .applying import remove  # It imports torch.
    remove(model, target)
