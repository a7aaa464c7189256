"""Reads a norm's parameters through the hooks that offload them, which have private names.

A fused op never calls the norm. So those hooks run here, around a copy of the parameters.
"""

from functools import partial
from typing import Any

from torch import Tensor

from .guards import against_skipping
from .torch_private import COMPILED_CALL, has_hooks, parameter

_ONLY_MOVE = ("GroupOffloadingHook", "LayerExecutionTrackerHook", "AlignDevicesHook")
_HOMES = ("diffusers.hooks.group_offloading", "accelerate.hooks")


def against_bypassing(norm: Any) -> str | None:
    reason = against_skipping(norm, type(norm))
    if reason and _hooks_of(norm) and not has_hooks(norm) and not getattr(norm, COMPILED_CALL):
        return None
    return reason


def parameters_of(norm: Any, x: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The weight and the bias, of a norm that there is no reason against bypassing."""
    if "forward" not in norm.__dict__:
        return parameter(norm, "weight"), parameter(norm, "bias")
    hooks = _hooks_of(norm)
    for hook in reversed(hooks):
        hook.pre_forward(norm, x)
    weight, bias = parameter(norm, "weight"), parameter(norm, "bias")
    if hooks:  # A device map may have put the norm on another GPU than x.
        weight, bias = (t if t is None else t.to(x.device, copy=True) for t in (weight, bias))
    for hook in hooks:
        hook.post_forward(norm, x)
    return weight, bias


def _hooks_of(norm: Any) -> list[Any]:
    """From the innermost, if the class's forward is wrapped in nothing but offloading hooks."""
    forward = norm.forward
    hooks: list[Any] = []
    registry = getattr(norm, "_diffusers_hook", None)
    for hook in reversed(registry.hooks.values()) if registry else ():
        if not _is_from(forward, "diffusers.hooks.hooks"):
            return []
        forward, hooks = hook.fn_ref.forward, [hook, *hooks]
    if _is_from(forward, "accelerate.hooks"):
        forward, hooks = norm._old_forward, [norm._hf_hook, *hooks]
    known = (type(h).__name__ in _ONLY_MOVE and type(h).__module__ in _HOMES for h in hooks)
    return hooks if getattr(forward, "__func__", None) is type(norm).forward and all(known) else []


def _is_from(forward: Any, module: str) -> bool:
    return isinstance(forward, partial) and getattr(forward.func, "__module__", None) == module
