"""Runs a model stock and patched, and leaves it as it was."""

from typing import Any

from ..errors import SamebitsError
from ..patching.target import Target
from ..support.forks import LOADING
from .result import Measurement

__all__ = ["Measurement", "measure"]


def measure(model: Any, /, *args: Any, **inputs: Any) -> Measurement:
    """Compares and times `model(*args, **inputs)`, stock and patched, under no_grad.

    A patched model is measured with the patch that it has, and any other with a default one. Every
    run gets its own copy of the inputs, and the same random draws. The model's patch is left as it
    was, also if the forward raises.

    Raises:
        SamebitsError: The model cannot be patched, it keeps state between calls as a block cache
            does, or its inputs cannot be copied or its outputs compared.
    """
    target = Target.of(model)
    if target.is_pipeline:
        raise SamebitsError(
            f"{target.title} is a pipeline; pass one of its models, such as pipeline.transformer, "
            "with the inputs of that model's forward"
        )
    with LOADING:
        from .turns import measure_in_turns  # It imports torch.
    return measure_in_turns(model, args, inputs)
