"""Applies a model package's layers to one model, beneath whatever hooks it has."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from ..errors import SamebitsError
from .attention import Request
from .families import load_families
from .report import Report
from .swaps import choose, is_hidden, modules_of, restore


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
    """Makes a diffusers model run fused kernels, by default with the same outputs.

    Only this instance changes, and not its state dict. Patching again replaces the earlier choices.
    Second and forward-mode derivatives of a patched model raise.

    Args:
        model: A transformer that the registry has a package for, or a module that holds its blocks.
        attention: What the denoiser's blocks run instead of the model's attention backend: "exact",
            or one of the approximations "int8" and "sol", which are for inference only.
        policy: A `TemporalPolicy` for those blocks. Alone it means "exact".
        attention_options: More arguments for that attention's function, such as Sol's `tau`.
        repeatable: Make every gradient the same bytes on every run.
        verify: Check each op and layer here, once, and leave stock code in place of one that fails.
        registry: As for `get_kernel`.
        family: For a model package's spec: its FAMILY, to use with no load and no check.

    Raises:
        SamebitsError: Nothing in the model can be swapped, a module cannot do what is asked, or the
            kernels cannot be loaded. The model is then unchanged.
    """
    request = Request.of(attention, policy, attention_options, repeatable)
    choose_from = partial(choose, model, request=request)
    if family is None:
        families = load_families(model, registry, request.needs, verify, choose_from)
    else:
        families = [family]
    swaps, left = choose_from(families)

    for module in modules_of(model).values():
        restore(module)
    for swap in swaps.values():
        swap.make()
    layers = {name: swap.layer for name, swap in swaps.items()}
    return Report({name: layer.name for name, layer in layers.items()}, left, model, layers)


def unpatch(model: Any) -> None:
    """Restores every forward that `patch` replaced. Hooks stay, whenever they were added."""
    modules = modules_of(model)
    for name, module in modules.items():
        if is_hidden(module):
            raise SamebitsError(f"{name}: a wrapper hides its patched forward; remove that first")
    for module in modules.values():
        restore(module)
