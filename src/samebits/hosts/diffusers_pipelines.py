"""What is known of diffusers' pipelines, standard and modular, which have private names."""

from collections.abc import Iterator
from inspect import signature
from typing import Any

PROGRESS_BAR_CONFIG = "_progress_bar_config"  # The attribute that has tqdm's arguments.


def execution_device(pipeline: Any) -> Any:
    """Returns the device that it computes on, wherever its weights rest, or None if unknown."""
    return getattr(pipeline, "_execution_device", None)


def input_names(pipeline: Any) -> list[str]:
    """Lists the arguments of its call. A modular pipeline takes those of its blocks."""
    return [*signature(pipeline).parameters, *getattr(pipeline, "default_call_parameters", ())]


def schedulers(pipeline: Any) -> list[Any]:
    return [each for each in pipeline.components.values() if hasattr(each, "set_timesteps")]


def with_progress_bars(pipeline: Any) -> Iterator[Any]:
    """Yields whatever draws one: the pipeline, or a modular pipeline's loops."""
    if hasattr(type(pipeline), "progress_bar"):
        yield pipeline
    for block in getattr(getattr(pipeline, "_blocks", pipeline), "sub_blocks", {}).values():
        yield from with_progress_bars(block)


def reset_caches(pipeline: Any) -> None:
    """Empties the caches of its models, as the end of a request does."""
    for component in pipeline.components.values():
        if hasattr(component, "_reset_stateful_cache"):
            component._reset_stateful_cache()


def end_request(pipeline: Any) -> None:
    """Does what a request that raised has left undone: it empties caches and offloads models."""
    reset_caches(pipeline)
    if hasattr(pipeline, "maybe_free_model_hooks"):
        pipeline.maybe_free_model_hooks()


def repeated_blocks(model: Any) -> list[Any]:
    """Lists the modules that a model's `compile_repeated_blocks` would compile."""
    kinds = getattr(model, "_repeated_blocks", None) or ()
    return [module for module in model.modules() if type(module).__name__ in kinds]
