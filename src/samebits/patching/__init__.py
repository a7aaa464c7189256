"""Applies the minimax-h3 package's layers to one model, beneath whatever hooks it has."""

import os
from collections.abc import Iterator
from typing import Any

from ..errors import SamebitsError
from ..load import get_kernel
from .forwards import innermost
from .report import MARK, Report

PACKAGE = "minimax-h3"
_KERNEL_MODULES = "_minimax_h3_"  # How the id of each of its builds begins.


def patch(
    model: Any, *, verify: bool = True, registry: str | os.PathLike[str] | None = None
) -> Report:
    """Makes a diffusers MiniMax-H3 model run fused kernels. Its outputs keep their bytes.

    Only this instance changes, and not its state dict. Patching twice is harmless. Second and
    forward-mode derivatives of a patched model raise.

    Args:
        model: A `MiniMaxH3Transformer3DModel`, or any module that holds its blocks.
        verify: As for `get_kernel`.
        registry: As for `get_kernel`.

    Raises:
        SamebitsError: Nothing in the model can be swapped, or the kernels cannot be loaded.
    """
    if not any(kind.__name__.startswith("MiniMaxH3") for _, _, kind in _candidates(model)):
        raise SamebitsError(
            f"{type(model).__name__} has no MiniMax-H3 module; pass the pipeline's transformer"
        )
    kernel = get_kernel(PACKAGE, verify=verify, registry=registry)
    swapped, left = apply_layers(model, kernel.layers)
    if not swapped:
        name, reason = next(iter(left.items()))
        raise SamebitsError(f"nothing could be swapped; {name or 'the model'}: {reason}")
    return Report(swapped, left, model, kernel.obstacles)


def unpatch(model: Any) -> None:
    """Restores every forward that `patch` replaced. Hooks stay, whenever they were added."""
    slots = {name: (module, innermost(module)) for name, module, _ in _candidates(model)}
    for name, (module, slot) in slots.items():
        reachable = slot and (_is_ours(slot.function) or slot.function is type(module).forward)
        if vars(module).get(MARK) and not reachable:
            raise SamebitsError(f"{name}: a wrapper hides its patched forward; remove that first")
    for module, slot in slots.values():
        if slot and _is_ours(slot.function):
            slot.put(type(module).forward)
        vars(module).pop(MARK, None)


def apply_layers(model: Any, layers: Any) -> tuple[dict[str, str], dict[str, str]]:
    """Returns what was swapped and what was left."""
    swapped, left = {}, {}
    for name, module, kind in _candidates(model):
        slot = innermost(module)
        if "refiner_blocks" in name and hasattr(module, "processor"):
            left[name] = "it has no rotary embedding to fuse with its norms"
        elif slot is None:
            left[name] = "its forward is wrapped in a way that samebits does not know"
        elif slot.function is not kind.forward and not _is_ours(slot.function):
            left[name] = "it has a forward of its own"
        elif replaced := _replaced_on_its_class(module, kind):
            left[name] = f"{replaced} has been replaced on the class"
        else:
            slot.put(getattr(layers, kind.__name__).forward)
            setattr(module, MARK, True)
            swapped[name] = kind.__name__
    return swapped, left


def _candidates(model: Any) -> Iterator[tuple[str, Any, Any]]:
    """Each module that has a layer, with the class of diffusers' that the layer is named after."""
    from diffusers.models.activations import SwiGLU
    from diffusers.models.embeddings import Timesteps
    from diffusers.models.transformers import transformer_minimax_h3 as h3

    kinds = [h3.MiniMaxH3TransformerBlock, h3.MiniMaxH3Attention, h3.MiniMaxH3AdaLayerNormOut]
    for name, module in model.named_modules() if hasattr(model, "named_modules") else ():
        for kind in (*kinds, SwiGLU, Timesteps):
            if isinstance(module, kind):
                yield name, module, kind


def _replaced_on_its_class(module: Any, kind: Any) -> str | None:
    """A layer does what these methods do as their libraries wrote them, and calls none."""
    from torch import nn

    skipped = (type(child) for child in module.children())
    methods = [(kind, "forward"), *((c, "forward") for c in skipped if c in (nn.RMSNorm, nn.SiLU))]
    if hasattr(module, "processor"):
        methods.append((module._default_processor_cls, "__call__"))
    for owner, name in methods:
        if _defined_in(getattr(owner, name)) != owner.__module__:
            return f"{owner.__name__}.{name}"
    return None


def _is_ours(function: Any) -> bool:
    return _defined_in(function).startswith(_KERNEL_MODULES)


def _defined_in(function: Any) -> str:
    """Not `__module__`, which functools.wraps copies to a wrapper."""
    return str(getattr(function, "__globals__", {}).get("__name__"))
