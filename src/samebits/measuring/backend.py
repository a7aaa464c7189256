"""For a model or a pipeline with no package: eager beside the compile backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import torch

from ..hosts.diffusers_pipelines import repeated_blocks
from ..patching.target import Target
from ..placing.entries import entry_of
from ..support.torch_private import CALL, COMPILED_CALL, COMPILED_WRAPPER, WRAPPERS, wrapped_by
from .attributes import temporarily_set

_BACKEND = "samebits"
_HALVES = ("encoder", "decoder")  # Of a model that is called through `encode` and `decode`.

Methods = Mapping[tuple[Any, str], Callable[..., Any] | None]  # By a module and an attribute.


class Backend:
    """Switches between the two. Whatever the user has compiled is set aside on both sides.

    Attributes:
        compiled: What is compiled of each component, in words.
    """

    def __init__(self, given: Any, target: Target) -> None:
        self._given = self._compiled_whole = given
        self._eager = _without_compiling(target)
        self._parts: dict[tuple[Any, str], Callable[..., Any]] = {}
        self.compiled: dict[str, str] = {}
        if not target.is_pipeline and not any(map(entry_of, (given, _inside(given)))):
            self._compiled_whole = _compiled(_inside(given))
            self.compiled[""] = "all of it"
            return
        for name, component in target.components.items():
            self.compiled[name], parts = _parts_to_compile(_inside(component))
            for part in map(_inside, parts):
                method = "forward" if entry_of(part) else CALL  # place's own call compiles nothing.
                self._parts[part, COMPILED_CALL if method == CALL else method] = _compiled_method(
                    part, method
                )

    @contextmanager
    def stock(self) -> Iterator[Any]:
        with _running(self._eager):
            yield self._given

    @contextmanager
    def ours(self) -> Iterator[Any]:
        with _running({**self._eager, **self._parts}):
            yield self._compiled_whole


def _compiled(model: Any) -> Any:
    """Wraps a model, and takes off the marks that `torch.compile` leaves on it."""
    own = set(vars(model))
    wrapper = torch.compile(model, backend=_BACKEND)
    for name in vars(model).keys() - own:
        del vars(model)[name]
    return wrapper


def _compiled_method(module: Any, name: str) -> Any:
    """Compiles it as `module.compile()` does, and also torch's own classes, which that skips."""
    call, is_of_torch = getattr(module, name), type(module).forward.__module__.startswith("torch.")
    return torch.compile(partial(call) if is_of_torch else call, backend=_BACKEND)


def _parts_to_compile(model: Any) -> tuple[str, list[Any]]:
    """Picks them as docs/compile.md advises."""
    halves = {name: part for name, part in model.named_children() if name in _HALVES}
    if halves and hasattr(model, "decode"):
        return f"its {' and '.join(halves)}", list(halves.values())
    if blocks := repeated_blocks(model):
        return "its repeated blocks", blocks
    return "all of it", [model]


def _without_compiling(target: Target) -> Methods:
    """Finds the eager code behind `torch.compile` of a module or a method, and `compile()`."""
    methods: dict[tuple[Any, str], Callable[..., Any] | None] = {}
    for module in target.modules().values():
        for name, value in vars(module).items():
            if _is_compiled(value) and not _is_compiled(value.__wrapped__):
                methods[module, name] = value.__wrapped__
        if (inner := _inside(module)) is not module:
            methods[module, COMPILED_CALL] = inner.__call__
        elif getattr(module, COMPILED_CALL):
            methods[module, COMPILED_CALL] = None
    return methods


def _is_compiled(value: object) -> bool:
    """Tells whether `torch.compile` has made this function, or one that it wraps."""
    return isinstance(value, FunctionType) and hasattr(value, "get_compiler_config")


def _inside(module: Any) -> Any:
    """Returns the module that `torch.compile` has wrapped in this one, or else this one."""
    name = wrapped_by(module, {COMPILED_WRAPPER: WRAPPERS[COMPILED_WRAPPER]})
    return _inside(getattr(module, name)) if name else module


@contextmanager
def _running(methods: Methods) -> Iterator[None]:
    with ExitStack() as stack:
        for (module, name), method in methods.items():
            stack.enter_context(temporarily_set(module, name, method))
        yield
