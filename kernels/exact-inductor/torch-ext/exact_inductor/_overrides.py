"""Changes to torch that last for one compilation, and that other threads do not notice."""

import os
import threading
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from importlib import import_module
from typing import Any

import torch
from torch.utils import _config_module

MISSING: Any = object()

_own_values: ContextVar[dict[int, Any] | None] = ContextVar("own_values", default=None)


@contextmanager
def replaced(owner: object, name: str, value: object) -> Iterator[None]:
    """Replaces an attribute, if this release of torch has it. Hold torch.compile's lock."""
    before = vars(owner).get(name, MISSING)
    if before is MISSING:
        yield
        return
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


@contextmanager
def replaced_item(table: MutableMapping[Any, Any], key: object, value: object) -> Iterator[None]:
    """Replaces an item, if the table has it. The value `MISSING` takes it out."""
    if key not in table:
        yield
        return
    before = table[key]
    if value is MISSING:
        del table[key]
    else:
        table[key] = value
    try:
        yield
    finally:
        table[key] = before


@contextmanager
def own_config(config: Any, values: Mapping[str, object]) -> Iterator[None]:
    """Sets those of the values that this release of torch knows, for this thread alone."""
    known = {name: value for name, value in values.items() if name in config._config}
    own = dict(_own_values.get() or {})
    for entry in map(config._config.get, known):
        if not isinstance(entry.user_override, ContextVar):
            entry.__class__ = _EntryByThread
            own[id(entry)] = entry.user_override
    token = _own_values.set(own)
    try:
        with config.patch(known):
            yield
    finally:
        _own_values.reset(token)


class _EntryByThread(_config_module._ConfigEntry):
    """A setting of torch 2.10 or 2.11, which would keep one value for all threads."""

    @property
    def user_override(self) -> Any:
        shared = vars(self).get("user_override", _config_module._UNSET_SENTINEL)
        return (_own_values.get() or {}).get(id(self), shared)

    @user_override.setter
    def user_override(self, value: Any) -> None:
        own = _own_values.get() or {}
        if id(self) in own:
            own[id(self)] = value
        else:
            vars(self)["user_override"] = value


@contextmanager
def without_rewinding() -> Iterator[None]:
    """Keeps this thread from setting the generators back, as torch does after it has traced.

    Tracing draws nothing, so that would only make another thread draw the same noise again.
    """
    here = _InThisThread()

    def elsewhere(set_state: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if not here:
            set_state(*args, **kwargs)

    with ExitStack() as stack:
        for home in (torch.random, torch.cuda):
            skipping = partial(elsewhere, home.set_rng_state)
            stack.enter_context(replaced(home, "set_rng_state", skipping))
        yield


@contextmanager
def compiling_in_this_thread() -> Iterator[None]:
    """Makes `torch.compiler.is_compiling()` true here, while eager code elsewhere stays eager."""
    with replaced(torch.compiler, "_is_compiling_flag", _InThisThread()):
        yield


class _InThisThread(int):
    """True in the thread that made it. In any other it is 0."""

    def __init__(self) -> None:
        self._thread = threading.get_ident()

    def __bool__(self) -> bool:
        return self._thread == threading.get_ident()


@contextmanager
def restoring_libdevice() -> Iterator[None]:
    """Undoes Inductor's choice of CUDA's own math library, which all Triton kernels would get."""
    name = "TRITON_LIBDEVICE_PATH"
    try:
        nvidia = import_module("triton.knobs").nvidia
    except ImportError:
        yield
        return
    path, variable = vars(nvidia).get("libdevice_path", MISSING), os.environ.get(name)
    try:
        yield
    finally:
        if path is MISSING:
            vars(nvidia).pop("libdevice_path", None)
        if variable is None:
            os.environ.pop(name, None)
