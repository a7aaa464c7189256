"""Applies the minimax-h3 package's layers to one model, beneath whatever hooks it has."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import SamebitsError
from ..loading import get_kernel
from .attention import Request, in_refiner
from .forwards import Slot, defined_in, innermost, is_ours
from .report import ATTENTION, MARK, Report

PACKAGE = "minimax-h3"


def patch(
    model: Any,
    *,
    attention: str | None = None,
    policy: Any = None,
    attention_options: Mapping[str, Any] | None = None,
    repeatable: bool = False,
    verify: bool = True,
    registry: str | os.PathLike[str] | None = None,
) -> Report:
    """Makes a diffusers MiniMax-H3 model run fused kernels, by default with the same outputs.

    Only this instance changes, and not its state dict. Patching again replaces the earlier choices.
    Second and forward-mode derivatives of a patched model raise.

    Args:
        model: A `MiniMaxH3Transformer3DModel`, or any module that holds its blocks.
        attention: What the denoiser's blocks run instead of the model's attention backend: "exact",
            or one of the approximations "int8" and "sol", which are for inference only.
        policy: A `TemporalPolicy` of temporal-attention, for those blocks. Alone it means "exact".
        attention_options: More arguments for that attention's function, such as Sol's `tau`.
        repeatable: Make every gradient the same bytes on every run.
        verify: As for `get_kernel`.
        registry: As for `get_kernel`.

    Raises:
        SamebitsError: Nothing in the model can be swapped, a module cannot do what is asked, or the
            kernels cannot be loaded. The model is then unchanged.
    """
    request = Request.of(attention, policy, attention_options, repeatable)
    candidates = list(_candidates(model))
    if not any(kind.__name__.startswith("MiniMaxH3") for _, _, kind in candidates):
        raise SamebitsError(
            f"{type(model).__name__} has no MiniMax-H3 module; pass the pipeline's transformer"
        )
    kernel = get_kernel(PACKAGE, verify=verify, registry=registry)
    attending = [name for name, module, _ in candidates if hasattr(module, "processor")]
    planned = request.plan(model, attending, kernel.attention)

    chosen, left = [], {}
    for name, module, kind in candidates:
        slot = innermost(module)
        reason = _obstacle(slot, kind)
        # Stock H3 modules sum their tables' gradients with atomics.
        needed = name in planned or (repeatable and kind.__name__.startswith("MiniMaxH3"))
        if reason and needed:
            asked = planned.get(name) or kernel.attention.Attention(name, repeatable=True)
            raise SamebitsError(asked.refusal(reason))
        if name in attending and in_refiner(model, name) and not needed:
            reason = "it has no rotary embedding to fuse with its norms"
        if reason:
            left[name] = reason
        elif slot:
            chosen.append((name, slot, kind.__name__))
    if not chosen:
        name, reason = next(iter(left.items()))
        raise SamebitsError(f"nothing could be swapped; {name or 'the model'}: {reason}")

    for _, module, _ in candidates:
        _restore(module)
    for name, slot, layer in chosen:
        slot.put(getattr(kernel.layers, layer).forward)
        setattr(slot.module, MARK, True)
        if name in planned:
            setattr(slot.module, ATTENTION, planned[name])
    return Report({name: layer for name, _, layer in chosen}, left, model, kernel.obstacles)


def unpatch(model: Any) -> None:
    """Restores every forward that `patch` replaced. Hooks stay, whenever they were added."""
    modules = {name: module for name, module, _ in _candidates(model)}
    for name, module in modules.items():
        if _is_hidden(module):
            raise SamebitsError(f"{name}: a wrapper hides its patched forward; remove that first")
    for module in modules.values():
        _restore(module)


def _restore(module: Any) -> None:
    vars(module).pop(ATTENTION, None)
    if _is_hidden(module):
        return
    slot = innermost(module)
    if slot and is_ours(slot.function):
        slot.put(type(module).forward)
    vars(module).pop(MARK, None)


def _is_hidden(module: Any) -> bool:
    slot = innermost(module)
    reachable = slot and (is_ours(slot.function) or slot.function is type(module).forward)
    return bool(vars(module).get(MARK)) and not reachable


def _obstacle(slot: Slot | None, kind: Any) -> str | None:
    """Why a module cannot have its layer."""
    if slot is None:
        return "its forward is wrapped in a way that samebits does not know"
    if slot.function is not kind.forward and not is_ours(slot.function):
        return "it has a forward of its own"
    replaced = _replaced_on_its_class(slot.module, kind)
    return replaced and f"{replaced} has been replaced on the class"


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
        if defined_in(getattr(owner, name)) != owner.__module__:
            return f"{owner.__name__}.{name}"
    return None
