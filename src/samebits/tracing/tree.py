"""A model's modules, under names that do not depend on what it is wrapped in."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from inspect import Parameter, signature
from typing import Any

from torch import jit, nn

from ..errors import SamebitsError
from ..patching.target import Target
from ..support.forks import cached_property
from ..support.nested import leaves
from ..support.torch_private import (
    COMPILED_CALL,
    COMPILED_WRAPPER,
    SHARDING_WRAPPER,
    WRAPPERS,
    wrapped_by,
)

_WRAPPERS = WRAPPERS | {"PeftModel": "base_model", "BaseTuner": "model"}


@dataclass(frozen=True, eq=False)
class Node:
    """A wrapper and the module in it have one name.

    Attributes:
        inner: The module inside any wrappers.
        is_compiled: A compiled graph does the work of its children.
    """

    name: str
    module: nn.Module
    inner: nn.Module
    is_compiled: bool
    children: list["Node"]

    @cached_property
    def positional(self) -> tuple[str, ...]:
        """The names of the forward's arguments that may come by position."""
        forward = getattr(type(self.inner), "forward", None) if not self._is_scripted else None
        return positional_names(forward) if forward else ()

    @property
    def brings_weights(self) -> bool:
        """Whether a wrapper may bring in the weights in and below it, only for its own call."""
        is_hooked = isinstance(vars(self.module).get("forward"), partial)
        return is_hooked or type(self.module).__name__ == SHARDING_WRAPPER

    def called(self) -> Iterator["Node"]:
        """Yields itself, and those below it whose calls Python makes."""
        yield self
        for child in () if self.is_compiled else self.children:
            yield from child.called()

    @property
    def _is_scripted(self) -> bool:
        return isinstance(self.inner, jit.ScriptModule)


def positional_names(method: Callable[..., object]) -> tuple[str, ...]:
    parameters = list(signature(method).parameters.values())[1:]
    return tuple(each.name for each in parameters if each.kind <= Parameter.POSITIONAL_OR_KEYWORD)


def named_arguments(
    positional: tuple[str, ...], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Returns the values in a call's arguments, by their paths."""
    names = [*positional, *map(str, range(len(positional), len(args)))]
    named = dict(zip(names, args, strict=False)) | kwargs
    return {path: leaf for name, each in named.items() for path, leaf in leaves(each, name)}


def nodes_of(target: Target) -> list[Node]:
    """Returns one for each component. A module that is shared has only its first name."""
    seen: set[int] = set()
    return list(_nodes(list(target.components.items()), seen))


def _nodes(modules: list[tuple[str, nn.Module]], seen: set[int]) -> Iterator[Node]:
    for name, module in modules:
        if id(module) in seen:
            continue
        seen.add(id(module))
        if isinstance(module, nn.DataParallel):
            raise SamebitsError("DataParallel cannot be traced; trace its .module on one device")
        kinds = [kind.__name__ for kind in type(module).__mro__]
        wrapped = wrapped_by(module, _WRAPPERS)
        named = [
            (name if key == wrapped else f"{name}.{key}".removeprefix("."), child)
            for key, child in module.named_children()
        ]
        children = list(_nodes(named, seen))
        inner = next((child.inner for child in children if child.name == name), module)
        is_compiled = COMPILED_WRAPPER in kinds or getattr(module, COMPILED_CALL) is not None
        yield Node(name, module, inner, is_compiled, children)
