"""Applies model packages' layers to a model or a pipeline, beneath whatever hooks it has."""

import os
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

from ..errors import SamebitsError
from ..support.console import warn
from ..support.forks import LOADING
from .attention import Request, has_bias, require_flag
from .choosing import UNFOLLOWED, WRAPPED, choose
from .families import batches_of, load_families
from .forwards import innermost, plan_on
from .report import Report
from .surroundings import Step, is_batch_invariant, surround
from .swaps import restore, restore_all
from .target import Target


def patch(
    model: Any,
    *,
    attention: str | None = None,
    temporal_bias: bool | Mapping[str, Any] = False,
    policy: Any = None,
    attention_options: Mapping[str, Any] | None = None,
    exact_steps: int = 0,
    exact_blocks: Collection[int] = (),
    repeatable: bool = False,
    batch_invariant: bool = False,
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
        temporal_bias: Make the generated video follow the timing of each call's guide video. A dict
            may set `strength`, `window`, `falloff` and `cap`, and `guide` to pick among videos.
        policy: A `TemporalPolicy` with fixed rows, in place of `temporal_bias`.
        attention_options: More arguments for that attention's function, such as Sol's `tau`.
        exact_steps: So many of each video's first steps are not approximated.
        exact_blocks: Nor are the blocks with these indices, such as [0, 1, -1].
        repeatable: Make every gradient the same bytes on every run.
        batch_invariant: Give each sample of a batch the bytes that it gets alone.
        verify: Check each op and layer here, once, and leave stock code in place of one that fails.
        registry: As for `get_kernel`.
        family: For a model package's spec: its FAMILY, to use with no load and no check.

    Raises:
        SamebitsError: Nothing in a model can be swapped, a module cannot do what is asked, or the
            kernels cannot be loaded. Every model is then unchanged.
    """
    request = Request.of(
        attention, policy, attention_options, repeatable, temporal_bias, exact_steps, exact_blocks
    )
    require_flag("batch_invariant", batch_invariant)
    require_flag("verify", verify)
    target = Target.of(model)
    choose_from = partial(choose, target, request=request)
    if family is None:
        families = load_families(target, registry, request.needs, verify, choose_from)
    elif target.is_pipeline:
        raise SamebitsError("family= does not say which components it serves; pass one model")
    else:
        families = {"": [family]}
    choice = choose_from(families)
    splits = _splits(target, families, registry) if batch_invariant else {}

    modules = target.modules(*families)
    _warn_of_losses(target.title, modules.values(), request, bool(batch_invariant))
    for name in (name for name, reason in choice.left.items() if reason == UNFOLLOWED):
        warn(f"{name or target.title}: {UNFOLLOWED}.")
    for module in modules.values():
        restore(module)
    for swap in choice.swaps.values():
        swap.make()
    for name, module in modules.items():
        if steps := [each[name] for each in (choice.around, splits) if name in each]:
            surround(module, steps)
    layers = {name: swap.layer for name, swap in choice.swaps.items()}
    return Report({name: layer.name for name, layer in layers.items()}, choice.left, target, layers)


def unpatch(model: Any) -> None:
    """Restores every forward that `patch` replaced in a model or a pipeline.

    Hooks stay, whenever they were added.
    """
    restore_all(Target.of(model).modules())


def _splits(
    target: Target, components: Iterable[str], registry: str | os.PathLike[str] | None
) -> dict[str, Step]:
    with LOADING:
        from .batches import SampleBySample, against_modules  # It imports torch.
    splits: dict[str, Step] = {}
    for name, batch in batches_of(target, components, registry).items():
        split = splits[name] = SampleBySample.of(name, target.module(name), batch)
        modules = list(split.model.modules())
        if reason := against_modules(modules) if innermost(split.model) else WRAPPED:
            raise SamebitsError(split.refusal(reason))
    return splits


def _warn_of_losses(title: str, modules: Collection[Any], kept: Request, invariant: bool) -> None:
    attentions = [plan.attention for plan in map(plan_on, modules) if plan and plan.attention]
    is_biased = kept.temporal_bias is not None or kept.policy is not None
    losses = {
        "repeatable=True": not kept.repeatable and any(each.repeatable for each in attentions),
        "batch_invariant=True": not invariant and any(map(is_batch_invariant, modules)),
        "a temporal bias": not is_biased and any(map(has_bias, attentions)),
    }
    for option in (option for option, is_lost in losses.items() if is_lost):
        warn(f"{title} was patched with {option}, which this patch drops. To keep it, pass it too.")
