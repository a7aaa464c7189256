"""Which module of a model gets which layer, and putting layers in and taking them out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ..errors import SamebitsError
from .attention import Request
from .forwards import PLAN, Slot, innermost, is_ours, plan_on
from .target import Target


@dataclass(frozen=True)
class Swap:
    slot: Slot
    layer: Any
    plan: Any

    def make(self) -> None:
        setattr(self.slot.module, PLAN, self.plan)
        self.slot.put(self.layer.forward)


def classes_of(module: Any) -> dict[str, type]:
    """Its class and that one's bases, by "MODULE:CLASS"."""
    return {f"{kind.__module__}:{kind.__qualname__}": kind for kind in type(module).__mro__}


def choose(
    target: Target, families: Mapping[str, Sequence[Any]], request: Request
) -> tuple[dict[str, Swap], dict[str, str]]:
    """By module name, the swaps, and why each other module that has a layer is left.

    `families` has those of each component that is served. It changes nothing, and raises if one of
    these components cannot meet the request.
    """
    swaps: dict[str, Swap] = {}
    left: dict[str, str] = {}
    for component, serving in families.items():
        more_swaps, more_left = _choose_in(target, component, serving, request)
        swaps, left = swaps | more_swaps, left | more_left
    names = target.modules(*families)
    return (
        {name: swap for name, swap in swaps.items() if name in names},
        {name: reason for name, reason in left.items() if name in names},
    )


def _choose_in(
    target: Target, component: str, families: Sequence[Any], request: Request
) -> tuple[dict[str, Swap], dict[str, str]]:
    swaps, left = {}, {}
    for name, module, family, layer in _candidates(target.modules(component), families):
        parent = module if name == component else target.module(name.rpartition(".")[0])
        slot = innermost(module)
        try:
            plan, reason = family.plan(layer, name, module, parent, request)
        except ValueError as error:
            raise SamebitsError(str(error)) from None
        reason = _against_slot(slot, classes_of(module)[layer.kind]) or reason
        if reason and plan.promise:
            raise SamebitsError(plan.refusal(reason))
        if reason:
            left[name] = reason
        elif slot:
            swaps[name] = Swap(slot, layer, plan)
    if request.kind and not any(swap.plan.attention for swap in swaps.values()):
        raise SamebitsError(f"{component or 'the model'} has no attention module to replace")
    if not swaps:
        causes = (f"{name or 'the model'}: {reason}" for name, reason in left.items())
        raise SamebitsError(f"nothing could be swapped; {next(causes, 'no module has a layer')}")
    return swaps, left


def restore(module: Any) -> None:
    """A layer that a wrapper hides has to stay, but with none of the options that it was given."""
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
    restore_all(modules)
    try:
        yield
    finally:
        for module, plan in plans.items():
            setattr(module, PLAN, plan)
        for module, layer in layers.items():
            if slot := innermost(module):  # Anew, since a hook may remove itself when it has run.
                slot.put(layer)


def is_hidden(module: Any) -> bool:
    if not plan_on(module):
        return False
    slot = innermost(module)
    return not (slot and (is_ours(slot.function) or slot.function is type(module).forward))


def _candidates(
    modules: Mapping[str, Any], families: Sequence[Any]
) -> Iterator[tuple[str, Any, Any, Any]]:
    """Where several families have a layer for one class, the first serves it."""
    layers = {layer.kind: (each, layer) for each in reversed(families) for layer in each.layers}
    for name, module in modules.items():
        if kind := next((kind for kind in classes_of(module) if kind in layers), None):
            yield name, module, *layers[kind]


def _against_slot(slot: Slot | None, kind: Any) -> str | None:
    if slot is None:
        return "its forward is wrapped in a way that samebits does not know"
    # Beneath our layer there may be a subclass's forward that has come since.
    stock = type(slot.module).forward if is_ours(slot.function) else slot.function
    return None if stock is kind.forward else "it has a forward of its own"
