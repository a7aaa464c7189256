"""Gets between a module and its callers, outside all of its hooks.

Fused layers, and torch's own fast paths, step aside where they find a hook or a wrapped forward.
This is neither: it stands in for the method that runs those, on the one instance.
"""

import threading
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from operator import attrgetter
from types import MethodType
from typing import Any

import torch
from torch import nn

from ..errors import SamebitsError
from .torch_private import CALL, COMPILED_CALL

Around = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_surrounded: dict[int, Around] = {}  # By the id of a module. A copy of one is not among them.


class _Thread(threading.local):
    def __init__(self) -> None:
        self.effects: dict[int, Hashable] = {}


_thread = _Thread()


@contextmanager
def intercepted(module: nn.Module, around: Around, effect: Hashable = None) -> Iterator[None]:
    """Has `around` make each call. It gets the module's own call and its arguments.

    With an `effect`, it only launches kernels, and on this thread the same ones for equal effects.
    """
    if id(module) in _surrounded:
        raise SamebitsError("the model, or a part of it, is being traced already")
    name = call_attribute(module)
    own = vars(module).get(name)  # That of a module which is compiled or placed.

    def call_own(*args: Any, **kwargs: Any) -> Any:
        return _through(module, own, args, kwargs)

    _surrounded[id(module)] = around
    ours = vars(module)[name] = call_own if own else MethodType(_call, module)
    effects = _thread.effects
    effects[id(module)] = None if own else effect
    try:
        yield
    finally:
        del _surrounded[id(module)], effects[id(module)]
        if vars(module).get(name) is ours:
            del vars(module)[name]
            vars(module).update({name: own} if own else {})


def effects_on(modules: Iterable[nn.Module]) -> list[Hashable]:
    """Returns for each the effect that this thread has intercepted it with, or None."""
    return list(map(_thread.effects.get, map(id, modules)))


def call_attribute(module: nn.Module) -> str:
    """Names the method that a call of the module runs."""
    return COMPILED_CALL if getattr(module, COMPILED_CALL) else CALL


def any_is_taken(modules: Collection[nn.Module]) -> bool:
    """Returns whether one is intercepted already, or is compiled and so hides its calls."""
    is_intercepted = not _surrounded.keys().isdisjoint(map(id, modules))
    return is_intercepted or any(map(attrgetter(COMPILED_CALL), modules))


def _call(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
    return _through(module, partial(getattr(type(module), CALL), module), args, kwargs)


_call.__name__ = CALL  # pickle saves a method by its name, and so gets the class's own.


def _through(module: nn.Module, call: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    around = None if torch.compiler.is_compiling() else _surrounded.get(id(module))
    return around(call, args, kwargs) if around else call(*args, **kwargs)
