"""For a model or a pipeline with no package: eager beside the compile backend."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from ..hosts.diffusers_pipelines import repeated_blocks
from ..loading import open_registry
from ..patching.choosing import classes_of
from ..patching.target import Target
from ..support.torch_private import CALL, COMPILED_CALL, COMPILED_WRAPPER, WRAPPERS, wrapped_by
from .attributes import temporarily_set

_BACKEND = "samebits"
_HALVES = ("encoder", "decoder")  # Of a model that is called through `encode` and `decode`.

Calls = Mapping[Any, Callable[..., Any] | None]  # What each module runs. None is its eager call.


def has_package(target: Target) -> bool:
    """Tells whether a model package serves any of its modules."""
    registry = open_registry(None)
    ops = (*registry.select(None), *registry.shipped.select(None))
    served = {kind for op in ops if op.entry.model for kind in op.entry.model.classes}
    return any(not served.isdisjoint(classes_of(each)) for each in target.modules().values())


class Backend:
    """Switches between the two. Whatever the user has compiled is set aside on both sides.

    Attributes:
        compiled: What is compiled of each component, in words.
    """

    def __init__(self, given: Any, target: Target) -> None:
        self._given = self._compiled_whole = given
        self._eager = _without_compiling(target)
        self._parts: dict[Any, Callable[..., Any]] = {}
        self.compiled: dict[str, str] = {}
        if not target.is_pipeline:
            self._compiled_whole = _compiled(_inside(given))
            self.compiled[""] = "all of it"
            return
        for name, component in target.components.items():
            self.compiled[name], parts = _parts_to_compile(_inside(component))
            for part in map(_inside, parts):
                self._parts[part] = torch.compile(getattr(part, CALL), backend=_BACKEND)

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


def _parts_to_compile(model: Any) -> tuple[str, list[Any]]:
    """Picks them as docs/compile.md advises."""
    halves = {name: part for name, part in model.named_children() if name in _HALVES}
    if halves and hasattr(model, "decode"):
        return f"its {' and '.join(halves)}", list(halves.values())
    if blocks := repeated_blocks(model):
        return "its repeated blocks", blocks
    return "all of it", [model]


def _without_compiling(target: Target) -> Calls:
    calls: dict[Any, Callable[..., Any] | None] = {}
    for module in target.modules().values():
        if (inner := _inside(module)) is not module:
            calls[module] = inner.__call__
        elif getattr(module, COMPILED_CALL):
            calls[module] = None
    return calls


def _inside(module: Any) -> Any:
    """Returns the module that `torch.compile` has wrapped in this one, or else this one."""
    name = wrapped_by(module, {COMPILED_WRAPPER: WRAPPERS[COMPILED_WRAPPER]})
    return _inside(getattr(module, name)) if name else module


@contextmanager
def _running(calls: Calls) -> Iterator[None]:
    with ExitStack() as stack:
        for module, call in calls.items():
            stack.enter_context(temporarily_set(module, COMPILED_CALL, call))
        yield
