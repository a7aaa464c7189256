"""Which module of a model gets which layer. Nothing here changes a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..errors import SamebitsError
from .attention import Request
from .forwards import Slot, innermost, is_ours
from .surroundings import Step
from .swaps import Swap
from .target import Target

WRAPPED = "its forward is wrapped in a way that samebits does not know"
UNFOLLOWED = (
    f"{WRAPPED}, so its calls are not followed. Sol keeps no row exact, and a checkpointed block "
    "runs again with the latest policy"
)


@dataclass(frozen=True)
class Choice:
    """By module name: the swaps, why each other module that has a layer is left, and the steps that
    the families want around a forward."""

    swaps: dict[str, Swap] = field(default_factory=dict)
    left: dict[str, str] = field(default_factory=dict)
    around: dict[str, Step] = field(default_factory=dict)


def classes_of(module: Any) -> dict[str, Any]:
    """Its class and that one's bases, by "MODULE:CLASS"."""
    return {f"{kind.__module__}:{kind.__qualname__}": kind for kind in type(module).__mro__}


def choose(target: Target, families: Mapping[str, Sequence[Any]], request: Request) -> Choice:
    """`families` has those of each component that is served.

    It changes nothing, and raises if one of these components cannot meet the request.
    """
    names = target.modules(*families)
    found = Choice()
    for component, serving in families.items():
        try:
            more = _choose_in(target, component, serving, request)
        except ValueError as error:
            raise SamebitsError(str(error)) from None
        for field_name, entries in vars(more).items():
            getattr(found, field_name).update({n: v for n, v in entries.items() if n in names})
    return found


def _choose_in(target: Target, component: str, families: Sequence[Any], request: Request) -> Choice:
    modules, found = target.modules(component), Choice()
    for family in families:
        _surround(found, family.surroundings(modules, request), modules, request)

    def plan(name: str, family: Any, layer: Any, asked: Request) -> None:
        module = modules[name]
        parent = module if name == component else target.module(name.rpartition(".")[0])
        is_inside = any(f"{name}.".startswith(f"{each}.".lstrip(".")) for each in found.around)
        asked, slot = replace(asked, is_surrounded=is_inside), innermost(module)
        plan, reason = family.plan(layer, name, module, parent, asked)
        reason = _against_slot(slot, classes_of(module)[layer.kind]) or reason
        if reason and plan.promise:
            raise SamebitsError(plan.refusal(reason))
        if reason:
            found.left[name] = reason
        elif slot:
            found.swaps[name] = Swap(slot, layer, plan)

    candidates = _candidates(modules, families)
    for name, (family, layer) in candidates.items():
        plan(name, family, layer, request)
    attending = [name for name, swap in found.swaps.items() if swap.plan.attention]
    if request.kind and not attending:
        served = " with heads of 128" * (request.kind == "int8")
        raise SamebitsError(
            f"{component or 'the model'} has no attention module{served} to replace"
        )
    if not found.swaps:
        causes = (f"{name or 'the model'}: {reason}" for name, reason in found.left.items())
        raise SamebitsError(f"nothing could be swapped; {next(causes, 'no module has a layer')}")
    blocks = list(dict.fromkeys(name.rpartition(".")[0] for name in attending))
    for index in request.exact_blocks:
        if not -len(blocks) <= index < len(blocks):
            raise SamebitsError(
                f"exact_blocks has {index}; {component or 'the model'} has {len(blocks)} blocks"
            )
        for name in (name for name in attending if name.rpartition(".")[0] == blocks[index]):
            plan(name, *candidates[name], request.exactly())
    return found


def _surround(
    found: Choice, around: Mapping[str, Step], modules: Mapping[str, Any], request: Request
) -> None:
    """Only a bias or a count of steps cannot do without them."""
    hidden = [name for name in around if innermost(modules[name]) is None]
    if not hidden:
        found.around.update(around)
    elif request.temporal_bias is not None or request.steps:
        raise SamebitsError(f"{hidden[0] or 'the model'} cannot follow each call: {WRAPPED}")
    else:
        found.left[hidden[0]] = UNFOLLOWED


def _candidates(modules: Mapping[str, Any], families: Sequence[Any]) -> dict[str, tuple[Any, Any]]:
    """Each module's family and layer. Where several have one for its class, the first serves it."""
    layers = {layer.kind: (each, layer) for each in reversed(families) for layer in each.layers}
    return {
        name: layers[kind]
        for name, module in modules.items()
        if (kind := next((kind for kind in classes_of(module) if kind in layers), None))
    }


def _against_slot(slot: Slot | None, kind: Any) -> str | None:
    if slot is None:
        return WRAPPED
    # Beneath our layer there may be a subclass's forward that has come since.
    stock = type(slot.module).forward if is_ours(slot.function) else slot.function
    return None if stock is kind.forward else "it has a forward of its own"
