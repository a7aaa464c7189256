"""Applies model packages' layers to a model or a pipeline, beneath whatever hooks it has."""

import os
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, Literal

from ..support.forks import LOADING
from .options import AS_BEFORE
from .target import Target

if TYPE_CHECKING:
    from ..contract.interface import Family
    from .report import Report


def patch(
    model: Any,
    *,
    attention: str | Literal[False] | None = AS_BEFORE,
    temporal_bias: bool | Mapping[str, Any] = AS_BEFORE,
    policy: Any = AS_BEFORE,
    attention_options: Mapping[str, Any] | None = AS_BEFORE,
    exact_steps: int = AS_BEFORE,
    exact_blocks: Collection[int] = AS_BEFORE,
    repeatable: bool = AS_BEFORE,
    batch_invariant: bool = AS_BEFORE,
    replay: bool = AS_BEFORE,
    verify: bool = True,
    registry: str | os.PathLike[str] | None = AS_BEFORE,
    family: "Family | None" = None,
) -> "Report":
    """Makes a diffusers model or pipeline run fused kernels, by default with the same outputs.

    Only this instance changes, and not its state dict. Every option but `replay` is off at first.
    In a later patch, one that is not named stays as it was, and False turns it off.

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
        replay: Run a block from a CUDA graph wherever the GPU would wait for Python.
        verify: Check each op and layer here, once, and leave stock code in place of one that fails.
        registry: As for `get_kernel`.
        family: For a model package's spec: its FAMILY, to use with no load and no check.

    Raises:
        SamebitsError: Nothing in a model can be swapped, a module cannot do what is asked, or the
            kernels cannot be loaded. Every model is then unchanged.
    """
    options = {
        "attention": attention,
        "temporal_bias": temporal_bias,
        "policy": policy,
        "attention_options": attention_options,
        "exact_steps": exact_steps,
        "exact_blocks": exact_blocks,
        "repeatable": repeatable,
        "batch_invariant": batch_invariant,
        "replay": replay,
        "registry": registry,
    }
    target = Target.of(model)
    with LOADING:
        from .applying import apply  # It imports torch.
    named = {name: value for name, value in options.items() if value is not AS_BEFORE}
    return apply(model, target, named, verify, family)


def unpatch(model: Any) -> None:
    """Restores every forward that `patch` replaced in a model or a pipeline, and drops its options.

    Hooks stay, whenever they were added.
    """
    target = Target.of(model)
    with LOADING:
        from .applying import remove  # It imports torch.
    remove(model, target)
