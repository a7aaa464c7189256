"""Which module of a model gets which layer, and putting layers in and taking them out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import SamebitsError
from .attention import Request
from .forwards import PLAN, Slot, innermost, is_ours, plan_on


@dataclass(frozen=True)
class Swap:
    slot: Slot
    layer: Any
    plan: Any

    def make(self) -> None:
        setattr(self.slot.module, PLAN, self.plan)
        self.slot.put(self.layer.forward)


def modules_of(model: Any) -> dict[str, Any]:
    return dict(model.named_modules()) if hasattr(model, "named_modules") else {}


def classes_of(module: Any) -> dict[str, type]:
    """Its class and that one's bases, by "MODULE:CLASS"."""
    return {f"{kind.__module__}:{kind.__qualname__}": kind for kind in type(module).__mro__}


def choose(
    model: Any, families: Sequence[Any], request: Request
) -> tuple[dict[str, Swap], dict[str, str]]:
    """By module name, the swaps, and why each other module that has a layer is left.

    It changes nothing, and raises if the request cannot be met.
    """
    swaps, left = {}, {}
    for name, module, family, layer in _candidates(model, families):
        parent, slot = model.get_submodule(name.rpartition(".")[0]), innermost(module)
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
        raise SamebitsError("the model has no attention module to replace")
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


def is_hidden(module: Any) -> bool:
    if not plan_on(module):
        return False
    slot = innermost(module)
    return not (slot and (is_ours(slot.function) or slot.function is type(module).forward))


def _candidates(model: Any, families: Sequence[Any]) -> Iterator[tuple[str, Any, Any, Any]]:
    """Where several families have a layer for one class, the first serves it."""
    layers = {layer.kind: (each, layer) for each in reversed(families) for layer in each.layers}
    for name, module in modules_of(model).items():
        if kind := next((kind for kind in classes_of(module) if kind in layers), None):
            yield name, module, *layers[kind]


def _against_slot(slot: Slot | None, kind: Any) -> str | None:
    if slot is None:
        return "its forward is wrapped in a way that samebits does not know"
    # Beneath our layer there may be a subclass's forward that has come since.
    stock = type(slot.module).forward if is_ours(slot.function) else slot.function
    return None if stock is kind.forward else "it has a forward of its own"
