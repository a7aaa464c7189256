"""The attributes through which a placed model's methods reach `place`, outside all of its hooks."""

import inspect
import re
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

import torch
from torch import nn

from ..errors import SamebitsError
from ..support.intercept import call_attribute
from ..support.torch_private import CALL, COMPILED_CALL, CONVERT
from .calls import Caller
from .component import Component
from .tensor import MOVED

_OTHER_CALLS = ("encode", "decode")  # Pipelines call an autoencoder by these.
_OFFLOADING = re.compile(r"enable_\w+_offload")


class Entry:
    """Stands for one method of one module, which it holds weakly."""

    def __init__(self, caller: Caller, component: Component, module: nn.Module, name: str) -> None:
        self.caller, self.component, self._module = caller, component, weakref.ref(module)
        self.name, self.own = name, vars(module).get(name)
        self.__signature__ = inspect.signature(getattr(module, name))

    def inner(self) -> Any:
        module = self._module()
        return self.own or getattr(type(module), self.name).__get__(module)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        is_forward = self.name in (CALL, COMPILED_CALL)
        if self._module() is self.component.module():
            method = CALL if is_forward else self.name
        else:
            method = f"{type(self._module()).__name__}.{self.name}"
        return self.caller.run(self.component, method, self.inner(), (args, kwargs))


class _Conversion(Entry):
    """Refuses a move to another device before any tensor has gone."""

    def __call__(self, convert: Any, /, *args: Any, **kwargs: Any) -> Any:
        device = self.caller.budget.link.device
        if convert(torch.empty(0, device=device)).device != device:
            raise SamebitsError(MOVED)
        with self.caller.lock:
            return self.inner()(convert, *args, **kwargs)


class _Copying(Entry):
    def __call__(self) -> NoReturn:
        raise SamebitsError(
            "a placed model cannot be copied or pickled; save its state dict, or unplace it first"
        )


def install(caller: Caller, component: Component, model: nn.Module) -> None:
    """Covers the model's calls, and those of a model inside it, such as a text encoder's trunk."""
    entries: list[tuple[type[Entry], nn.Module, str]] = [
        (_Conversion, model, CONVERT),
        (_Copying, model, "__getstate__"),
    ]
    for module in _entered(model):
        others = [name for name in _OTHER_CALLS if inspect.isroutine(getattr(module, name, None))]
        own = [name for name in others if hasattr(type(module), name)]
        entries += [(Entry, module, name) for name in (call_attribute(module), *own)]
    for kind, module, name in entries:
        vars(module)[name] = kind(caller, component, module, name)
    refuse_offloading(model)


def refuse_offloading(owner: Any) -> None:
    """Stops a pipeline's or a model's own methods for it, before they have moved anything."""
    names = filter(_OFFLOADING.fullmatch, dir(type(owner)))
    getattr(owner, "__dict__", {}).update(dict.fromkeys(names, _refuse))


def allow_offloading(owner: Any) -> None:
    attributes = getattr(owner, "__dict__", {})
    for name in [name for name, value in attributes.items() if value is _refuse]:
        del attributes[name]


def _refuse(*args: object, **kwargs: object) -> NoReturn:
    raise SamebitsError(MOVED)


def entry_of(model: nn.Module) -> Entry | None:
    entry = vars(model).get(CONVERT)
    return entry if isinstance(entry, Entry) else None


def uninstall(model: nn.Module) -> None:
    allow_offloading(model)
    for module in model.modules():
        for name, entry in list(vars(module).items()):
            if isinstance(entry, Entry):
                del vars(module)[name]
                vars(module).update({name: entry.own} if entry.own else {})


def _entered(model: nn.Module) -> Iterator[nn.Module]:
    yield model
    for child in model.children():
        if hasattr(child, "config") and hasattr(child, "save_pretrained"):
            yield from _entered(child)
