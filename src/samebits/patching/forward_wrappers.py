"""Puts wrappers around a module's forward, where a layer would run in its place.

A wrapper needs nothing of that forward. So it goes around whichever is innermost, such as the one
in which accelerate's `prepare` turns on autocast, or else around all that the module has.
"""

import copy
import inspect
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pickle import PicklingError
from typing import Any

from ..contract.interface import Wrapper
from ..hosts.forwards import innermost
from ..support.weak_methods import weak_forward

_ATTRIBUTE = "_samebits_wrappers"


@dataclass(frozen=True)
class _Wrapped:
    """The wrappers of the module `owner`, from the outermost.

    Attributes:
        mark: Only the functions that have it run them.
        inner: What they wrap: a function, the name of the attribute that has it, or None for the
            class's forward.
    """

    wrappers: tuple[Wrapper, ...]
    owner: "weakref.ref[Any]"
    mark: Callable[[], None]
    inner: Callable[..., Any] | str | None

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise PicklingError(
            "a pickle would lose this model's patch, and with it its bytes; save the state dict, "
            "or unpatch the model first"
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Wrapped":
        owner = memo.get(id(self.owner()))
        wrappers = copy.deepcopy(self.wrappers, memo)
        return replace(self, wrappers=wrappers, owner=weakref.ref(owner) if owner else self.owner)


def wrap(module: Any, wrappers: Sequence[Wrapper]) -> None:
    def mark() -> None:
        pass

    slot = innermost(module)
    inner: Callable[..., Any] | str | None
    if slot is None:  # It stays on the module, so that a copy of that gets a copy of it.
        inner = f"_samebits_forward_{id(mark)}"
        vars(module)[inner] = module.forward
    else:
        inner = slot.function if slot.holder is not module or "forward" in vars(module) else None
    forward = _around(inner, mark, type(module).forward)
    # accelerate's `unwrap_model` follows this attribute to its end, and makes that the forward.
    vars(forward)["__wrapped__"] = _around(None, mark, type(module).forward)
    vars(module)[_ATTRIBUTE] = _Wrapped(tuple(wrappers), weakref.ref(module), mark, inner)
    if slot:
        slot.put(forward)
    else:
        module.forward = weak_forward(forward, module)


def unwrap(module: Any) -> None:
    """Removes them. Beneath another's later wrapper the function stays, and does nothing."""
    if vars(module).pop(_ATTRIBUTE, None) is None:
        return
    slot = innermost(module)
    if slot and is_wrapping(slot.function):
        if isinstance(inner := slot.function.inner, str):
            setattr(slot.holder, slot.name, vars(module).pop(inner))
        else:
            slot.put(inner or type(module).forward)


@contextmanager
def temporarily_wrapped(module: Any, wrappers: Sequence[Wrapper]) -> Iterator[None]:
    """Runs these in place of the wrappers that a module has."""
    wrapped = vars(module).pop(_ATTRIBUTE)
    meanwhile = replace(wrapped, wrappers=tuple(wrappers)) if wrappers else None
    if meanwhile:
        vars(module)[_ATTRIBUTE] = meanwhile
    try:
        yield
    finally:
        if vars(module).get(_ATTRIBUTE) is meanwhile:  # Or it has been patched or unpatched since.
            vars(module)[_ATTRIBUTE] = wrapped


def wrappers_of(module: Any) -> tuple[Wrapper, ...]:
    wrapped: _Wrapped | None = vars(module).get(_ATTRIBUTE)
    return wrapped.wrappers if wrapped else ()


def wrapped_forward(module: Any) -> Any:
    """Returns what a module's wrappers call, or None if that is its class's forward."""
    inner = vars(module)[_ATTRIBUTE].inner if _ATTRIBUTE in vars(module) else None
    return getattr(module, inner) if isinstance(inner, str) else inner


def counts_steps(module: Any) -> bool:
    """Tells whether it counts those of a denoising, for `exact_steps`."""
    return any(wrapper.steps for wrapper in wrappers_of(module))


def is_wrapping(function: Any) -> bool:
    """Tells by its code, since functools.wraps copies attributes."""
    return getattr(function, "__globals__", None) is globals()


def _around(inner: Callable[..., Any] | str | None, mark: object, stock: Any) -> Callable[..., Any]:
    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        call: Callable[..., Any] = (
            getattr(self, inner)
            if isinstance(inner, str)
            else partial(inner or type(self).forward, self)
        )
        wrapped = getattr(self, _ATTRIBUTE, None)
        if wrapped is not None and wrapped.mark is mark:
            if wrapped.owner() is not self:  # A shallow copy gets wrappers and counts of its own.
                wrapped = vars(self)[_ATTRIBUTE] = copy.deepcopy(
                    wrapped, {id(wrapped.owner()): self}
                )
            for wrapper in reversed(wrapped.wrappers):
                call = partial(wrapper, self, call)
        return call(*args, **kwargs)

    vars(forward).update(__signature__=inspect.signature(stock), inner=inner)
    return forward
