"""Applies model packages' layers to a model or a pipeline, beneath whatever hooks it has."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..errors import SamebitsError
from ..support.console import warn
from .attention import Request
from .families import load_families
from .forwards import plan_on
from .report import Report
from .swaps import choose, restore, restore_all
from .target import Target


def patch(
    model: Any,
    *,
    attention: str | None = None,
    policy: Any = None,
    attention_options: Mapping[str, Any] | None = None,
    repeatable: bool = False,
    verify: bool = True,
    registry: str | os.PathLike[str] | None = None,
    family: Any = None,
) -> Report:
    """Makes a diffusers model or pipeline run fused kernels, by default with the same outputs.

    Only this instance changes, and not its state dict. Patching again replaces the earlier choices.
    Second and forward-mode derivatives of a patched model raise.

    Args:
        model: A transformer that the registry has a package for, or a module that holds its blocks.
            Or a pipeline, of which every component that has a package is patched.
        attention: What the denoiser's blocks run instead of the model's attention backend: "exact",
            or one of the approximations "int8" and "sol", which are for inference only.
        policy: A `TemporalPolicy` for those blocks. Alone it means "exact".
        attention_options: More arguments for that attention's function, such as Sol's `tau`.
        repeatable: Make every gradient the same bytes on every run.
        verify: Check each op and layer here, once, and leave stock code in place of one that fails.
        registry: As for `get_kernel`.
        family: For a model package's spec: its FAMILY, to use with no load and no check.

    Raises:
        SamebitsError: Nothing in a model can be swapped, a module cannot do what is asked, or the
            kernels cannot be loaded. Every model is then unchanged.
    """
    request = Request.of(attention, policy, attention_options, repeatable)
    target = Target.of(model)
    choose_from = partial(choose, target, request=request)
    if family is None:
        families = load_families(target, registry, request.needs, verify, choose_from)
    elif target.is_pipeline:
        raise SamebitsError("family= does not say which components it serves; pass one model")
    else:
        families = {"": [family]}
    swaps, left = choose_from(families)

    modules = target.modules(*families).values()
    if not request.repeatable and any(map(_is_repeatable, modules)):
        warn(
            f"{target.title} was patched with repeatable=True, which this patch drops. "
            "Pass it again to keep gradients that repeat."
        )
    for module in modules:
        restore(module)
    for swap in swaps.values():
        swap.make()
    layers = {name: swap.layer for name, swap in swaps.items()}
    return Report({name: layer.name for name, layer in layers.items()}, left, target, layers)


def unpatch(model: Any) -> None:
    """Restores every forward that `patch` replaced in a model or a pipeline.

    Hooks stay, whenever they were added.
    """
    restore_all(Target.of(model).modules())


def _is_repeatable(module: Any) -> bool:
    plan = plan_on(module)
    return bool(plan and plan.attention and plan.attention.repeatable)
