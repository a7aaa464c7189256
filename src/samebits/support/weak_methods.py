"""Methods for a module's own attributes that, unlike plain bound ones, make no reference cycle.

A module that holds one is freed as soon as its last user lets go, and each kind of copy gets its
own. They are real methods of a stand-in, since torch.compile compiles again for each instance of
any other callable.
"""

import copy
import inspect
import weakref
from collections.abc import Callable
from functools import cache
from types import CodeType, FunctionType, MethodType
from typing import Any

_GLOBALS = globals()  # torch.compile cannot trace that call.


class _StandIn:
    """Takes a module's place as the `__self__` of a method."""

    def __init__(self, module: Any) -> None:
        self.module = weakref.ref(module)

    def __deepcopy__(self, memo: dict[int, Any]) -> "_StandIn":
        return _StandIn(copy.deepcopy(self.module(), memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return next, (iter([self.module()]),)  # It pickles as the module.


def weak_forward(function: Callable[..., Any], module: Any) -> MethodType:
    """Binds a forward to a module, whose copies will then have it too."""
    for name, method in _COPYING.items():
        vars(module)[name] = MethodType(method, _StandIn(module))
    return MethodType(_entry(function, type(module)), _StandIn(module))


def release(module: Any) -> None:
    """Removes what `weak_forward` has added to a module."""
    for name in _COPYING:
        vars(module).pop(name, None)


def owner_of(method: MethodType) -> Any:
    """Returns what a method is bound to, weakly or not."""
    owner = method.__self__
    return owner.module() if isinstance(owner, _StandIn) else owner


def function_of(method: Any) -> Any:
    """Returns the function that a method runs, which for a weak one is behind its entry."""
    function = getattr(method, "__func__", method)
    is_ours = getattr(function, "__globals__", None) is _GLOBALS
    return getattr(function, "runs", function) if is_ours else function


def has_only(function: Callable[..., Any], module: Any) -> bool:
    """Tells whether the module's own forward is the one that `weak_forward` has made of these."""
    method = module.__dict__.get("forward")
    entry: Any = method.__func__ if type(method) is MethodType else None
    if getattr(entry, "__globals__", None) is not _GLOBALS:
        return False
    owner = method.__self__
    owner = owner.module() if type(owner) is _StandIn else owner
    return owner is module and getattr(entry, "runs", None) is function


def _entry(function: Callable[..., Any], kind: Any) -> Any:
    """Makes a function that takes a stand-in, or the module if a library binds it anew."""

    def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        module = self.module() if isinstance(self, _StandIn) else self
        if module is None:
            raise ReferenceError("this forward's module was freed; keep the module, and call that")
        return function(module, *args, **kwargs)

    entry = FunctionType(
        _named(forward.__code__, kind.__name__), globals(), "forward", None, forward.__closure__
    )
    # Pipelines pick the arguments that they pass by the signature.
    vars(entry).update(vars(function), runs=function, __signature__=_signature(kind.forward))
    return entry


_signature = cache(inspect.signature)


@cache
def _named(code: CodeType, name: str) -> CodeType:
    """Gives each class code of its own, since torch.compile counts its graphs by their code."""
    return code.replace(co_name=name)


def _reduce(stand_in: _StandIn, protocol: int) -> Any:
    """Leaves the weak methods out of the state. `copy` calls the maker, and pickle does not."""
    module: Any = stand_in.module()
    reduced: Any = module.__class__.__reduce_ex__(module, protocol)
    if len(reduced) < 3 or not isinstance(reduced[2], dict):
        return reduced
    make, arguments, state, *rest = reduced
    state = {name: value for name, value in state.items() if not is_weak(value)}

    def __newobj__(*arguments: Any) -> Any:  # By this name, pickle writes the class alone.
        return _rebound(module, make(*arguments))

    return __newobj__ if make.__name__ == "__newobj__" else make, arguments, state, *rest


def _replicate(stand_in: _StandIn) -> Any:
    module: Any = stand_in.module()
    return _rebound(module, type(module)._replicate_for_data_parallel(module))


def _rebound(module: Any, duplicate: Any) -> Any:
    weak = {name: value for name, value in vars(module).items() if is_weak(value)}
    vars(duplicate).update(
        {n: MethodType(m.__func__, _StandIn(duplicate)) for n, m in weak.items()}
    )
    if weak.keys() <= _COPYING.keys():
        # A wrapper has the forward in its closure, so the copy calls the original, as stock's does.
        vars(duplicate)["_samebits_original"] = lambda: module
    return duplicate


def is_weak(value: object) -> bool:
    return isinstance(value, MethodType) and isinstance(value.__self__, _StandIn)


_COPYING: dict[str, Any] = {"__reduce_ex__": _reduce, "_replicate_for_data_parallel": _replicate}
