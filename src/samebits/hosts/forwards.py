"""Finds a module's own forward, under the hooks that diffusers and accelerate wrap it in."""

from dataclasses import dataclass
from functools import partial
from inspect import signature
from types import FunctionType, MethodType
from typing import Any

from ..support.weak_methods import function_of, owner_of, weak_forward
from . import accelerate, diffusers

_HOSTS = (accelerate, diffusers)
_OFFLOADING_HOOKS = accelerate.OFFLOADING_HOOKS | diffusers.OFFLOADING_HOOKS


@dataclass(frozen=True)
class Slot:
    """The attribute that holds a module's innermost forward, and the hooks around it.

    `hooks` begins with the outermost.
    """

    module: Any
    holder: Any
    name: str
    hooks: tuple[Any, ...]

    @property
    def function(self) -> Any:
        return function_of(getattr(self.holder, self.name))

    @property
    def only_offloads(self) -> bool:
        """Tells whether the hooks do nothing but move the module's weights."""
        return all(name_of(type(hook)) in _OFFLOADING_HOOKS for hook in self.hooks)

    def put(self, function: Any) -> None:
        if function is not type(self.module).forward:
            setattr(self.holder, self.name, weak_forward(function, self.module))
        elif self.holder is self.module and self.name == "forward":
            vars(self.module).pop("forward", None)
        else:
            setattr(self.holder, self.name, MethodType(function, self.module))


def innermost(module: Any) -> Slot | None:
    """Returns None if something that is not known here has wrapped the forward."""
    holder, name, hooks = module, "forward", list[Any]()
    while True:
        forward = getattr(holder, name, None)
        if isinstance(forward, MethodType) and owner_of(forward) is module:
            return Slot(module, holder, name, tuple(hooks))
        if not (isinstance(forward, partial) and isinstance(forward.func, FunctionType)):
            return None
        places = [place for host in _HOSTS if (place := host.beneath(forward.func, module, name))]
        if not places:
            return None
        holder, name, hook = places[0]
        hooks.append(hook)


def is_offloaded(module: Any, *alike: Any) -> bool:
    """Tells whether its class's forward, or one `alike`, is wrapped only in offloading hooks."""
    slot = innermost(module)
    return (
        slot is not None and slot.function in (type(module).forward, *alike) and slot.only_offloads
    )


def has_offloading(module: Any) -> bool:
    """Tells whether one of its hooks moves weights, whatever else it has."""
    if accelerate.hook_of(module):
        return True
    slot = innermost(module) if "forward" in vars(module) else None
    return slot is not None and any(name_of(type(hook)) in _OFFLOADING_HOOKS for hook in slot.hooks)


def load_weights(module: Any, x: Any) -> tuple[Any, Any]:
    """Copies a module's weight and bias to x's device, from between its offloading hooks."""
    slot = innermost(module)
    hooks = slot.hooks if slot else ()
    for hook in hooks:
        hook.pre_forward(module, x)
    weight, bias = module.weight, getattr(module, "bias", None)
    if hooks:  # A device map may have put the module on another GPU than x.
        weight, bias = (t if t is None else t.to(x.device, copy=True) for t in (weight, bias))
    for hook in reversed(hooks):
        hook.post_forward(module, x)
    return weight, bias


def parameters_of(module: Any) -> tuple[str, ...]:
    """Names those of its forward in order, or of a base's where a subclass passes all along."""
    for kind in type(module).__mro__:
        forward = vars(kind).get("forward")
        found = list(signature(forward).parameters.values()) if forward else []
        named = [each.name for each in found if each.kind == each.POSITIONAL_OR_KEYWORD]
        if names := tuple(name for name in named if name != found[0].name):
            return names
    return ()


def name_of(kind: type) -> str:
    """Returns a class's name as "MODULE:CLASS"."""
    return f"{kind.__module__}:{kind.__qualname__}"
