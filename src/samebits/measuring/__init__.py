"""Runs a model or a pipeline stock and patched, and leaves it as it was."""

from typing import Any

from ..errors import SamebitsError
from ..patching.target import Target
from ..support.forks import LOADING
from .result import Component, Measurement

__all__ = ["Component", "Measurement", "measure"]


def measure(model: Any, /, *args: Any, **inputs: Any) -> Measurement:
    """Compares and times `model(*args, **inputs)`, stock and patched, under no_grad.

    `model` may be a pipeline. Then a run is a whole request, and the result also has the time of
    each component and the peak memory.

    What is patched is measured with the patch that it has, and anything else with a default one.
    What has no package is measured under `torch.compile(backend="samebits")` instead. Every run
    gets its own copy of the inputs, and the same random draws. The model is left as it was, also
    if a run raises.

    Raises:
        SamebitsError: The model cannot be patched, it keeps state between calls as a block cache
            does outside a pipeline, or its inputs cannot be copied or its outputs compared.
    """
    target = Target.of(model)
    if not callable(model):
        raise SamebitsError(
            f"{target.title} cannot be called; pass a pipeline or one of its models"
        )
    with LOADING:
        from .turns import measure_in_turns  # It imports torch.
    return measure_in_turns(model, target, args, inputs)
