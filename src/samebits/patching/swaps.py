"""Puts layers into a model, and takes them out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

from ..errors import SamebitsError
from ..hosts.forwards import innermost
from ..replaying.state import ATTRIBUTE as REPLAY
from ..support import weak_methods
from .binding import ATTRIBUTE, UNDER_A_MODE, Binding, binding_of, forward
from .forward_wrappers import temporarily_wrapped, unwrap, wrappers_of


def swap(module: Any, binding: Binding) -> None:
    """Gives a layer to a module whose innermost forward is known."""
    vars(module)[ATTRIBUTE] = binding
    put_forward(module)


def put_forward(module: Any) -> None:
    """Makes such a module run whichever layer and graphs it has."""
    slot = innermost(module)
    assert slot
    slot.put(forward)


def restore(module: Any) -> None:
    """Makes a module stock. A layer that a wrapper hides has to stay, but loses its options."""
    unwrap(module)
    vars(module).pop(REPLAY, None)
    if (binding := binding_of(module)) and is_hidden(module):
        vars(module)[ATTRIBUTE] = binding.without_options()
        return
    if "forward" in vars(module) and (slot := innermost(module)) and slot.function is forward:
        slot.put(type(module).forward)
    for name in (ATTRIBUTE, UNDER_A_MODE):
        vars(module).pop(name, None)
    weak_methods.release(module)


def require_unhidden(modules: Mapping[str, Any]) -> None:
    for name, module in modules.items():
        if is_hidden(module):
            raise SamebitsError(f"{name}: a wrapper hides its patched forward; remove that first")


@contextmanager
def temporarily_unpatched(modules: Mapping[str, Any]) -> Iterator[None]:
    """Makes them stock modules. Afterwards they have the very layers and wrappers again."""
    require_unhidden(modules)
    ours = {
        module: own
        for module in modules.values()
        if (own := {name: vars(module)[name] for name in vars(module).keys() & {ATTRIBUTE, REPLAY}})
    }
    slots = filter(None, map(innermost, ours))
    swapped = [slot.module for slot in slots if slot.function is forward]
    with ExitStack() as stack:
        for module in filter(wrappers_of, modules.values()):
            stack.enter_context(temporarily_wrapped(module, ()))
        for module in swapped:
            restore(module)
        try:
            yield
        finally:
            # The slot is found anew, since a hook may remove itself once it runs.
            for module in filter(innermost, swapped):
                vars(module).update(ours[module])
                put_forward(module)


def is_hidden(module: Any) -> bool:
    if not binding_of(module):
        return False
    slot = innermost(module)
    return not (slot and slot.function in (forward, type(module).forward))
