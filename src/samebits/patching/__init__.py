"""Applies the minimax-h3 package's layers to one model, beneath whatever hooks it has."""

import os
from collections.abc import Iterator
from typing import Any

from ..errors import SamebitsError
from ..load import get_kernel
from .forwards import innermost
from .report import Report

PACKAGE = "minimax-h3"
_KERNEL_MODULES = "_minimax_h3_"  # How the id of each of its builds begins.


def patch(
    model: Any, *, verify: bool = True, registry: str | os.PathLike[str] | None = None
) -> Report:
    """Makes a diffusers MiniMax-H3 model run fused kernels. Its outputs keep their bytes.

    Only this instance changes, and not its state dict. Patching twice is harmless.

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
        if slot is None and vars(module).get("_samebits_patched"):
            raise SamebitsError(f"{name}: a wrapper hides its patched forward; remove that first")
    for module, slot in slots.values():
        if slot and _is_ours(slot.function):
            slot.put(type(module).forward)
        vars(module).pop("_samebits_patched", None)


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
        else:
            slot.put(getattr(layers, kind.__name__).forward)
            module._samebits_patched = True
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


def _is_ours(function: Any) -> bool:
    return str(function.__module__).startswith(_KERNEL_MODULES)
