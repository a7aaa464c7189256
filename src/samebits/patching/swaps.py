"""Putting layers into a model, and taking them out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import SamebitsError
from .forwards import PLAN, Slot, innermost, is_ours, plan_on
from .surroundings import steps_around, uncover, with_steps


@dataclass(frozen=True)
class Swap:
    slot: Slot
    layer: Any
    plan: Any

    def make(self) -> None:
        setattr(self.slot.module, PLAN, self.plan)
        self.slot.put_layer(self.layer.forward)


def restore(module: Any) -> None:
    """A layer that a wrapper hides has to stay, but with none of the options that it was given."""
    uncover(module)
    if is_hidden(module):
        setattr(module, PLAN, plan_on(module).without_options())
        return
    slot = innermost(module)
    if slot and is_ours(slot.function):
        slot.put(type(module).forward)
    vars(module).pop(PLAN, None)


def restore_all(modules: Mapping[str, Any]) -> None:
    """Or raises, and restores none."""
    for name, module in modules.items():
        if is_hidden(module):
            raise SamebitsError(f"{name}: a wrapper hides its patched forward; remove that first")
    for module in modules.values():
        restore(module)


@contextmanager
def lifted(modules: Mapping[str, Any]) -> Iterator[None]:
    """Inside it they are stock modules. Afterwards they have the very layers and plans again."""
    plans = {module: plan for module in modules.values() if (plan := plan_on(module))}
    slots = filter(None, map(innermost, modules.values()))
    layers = {slot.module: slot.function for slot in slots if is_ours(slot.function)}
    with ExitStack() as stack:
        for module in filter(steps_around, modules.values()):
            stack.enter_context(with_steps(module, ()))
        restore_all(modules)
        try:
            yield
        finally:
            for module, plan in plans.items():
                setattr(module, PLAN, plan)
            for module, layer in layers.items():
                if slot := innermost(module):  # Anew, since a hook may remove itself once it runs.
                    slot.put(layer)


def is_hidden(module: Any) -> bool:
    if not plan_on(module):
        return False
    slot = innermost(module)
    return not (slot and (is_ours(slot.function) or slot.function is type(module).forward))
