"""Finds a model's blocks, for the report and for a new package."""

from collections.abc import Iterator
from typing import Any

from torch import nn

from ..support.torch_private import wrapped_by

LISTS = (nn.ModuleList, nn.Sequential)


def blocks_in(model: Any, prefix: str = "", *, stages: bool = False) -> Iterator[tuple[str, Any]]:
    """Yields them by name. A block is in a list of modules, and is made of several itself.

    With `stages` it also yields the modules in lists that have lists of blocks themselves.
    """
    for own, child in model.named_children():
        name, module = f"{prefix}.{own}".lstrip("."), child
        while inner := wrapped_by(module):
            name, module = f"{name}.{inner}", getattr(module, inner)
        is_listed = isinstance(model, LISTS) and _is_composed(module)
        is_block = is_listed and not _is_a_stage(module)
        if is_block or (stages and is_listed):
            yield name, module
        if not is_block:
            yield from blocks_in(module, name, stages=stages)


def is_attention(module: Any) -> bool:
    """Tells whether it is one of diffusers' attention modules, and not a wrapper around one."""
    return hasattr(module, "processor") and not wrapped_by(module)


def _is_composed(module: Any) -> bool:
    """Tells whether it has several modules. A projection with an adapter does not count."""
    is_container = isinstance(module, (*LISTS, nn.ModuleDict))
    return len(list(module.children())) > 1 and not (is_container or hasattr(module, "weight"))


def _is_a_stage(module: Any) -> bool:
    """Tells whether it has lists of blocks, as each resolution of a U-Net does."""
    lists = (each for each in module.children() if isinstance(each, LISTS))
    return any(next(blocks_in(each), None) for each in lists)
