"""The steps of `place` and `unplace`. After any one of them, every weight can be read."""

from contextlib import ExitStack
from itertools import chain
from typing import Any

import torch
from torch import nn

from ..build import default_backend
from ..errors import SamebitsError
from ..loading import get_kernel
from ..patching.target import Target, unwrapped
from ..support.console import one_bar, progress, step_done
from ..support.torch_private import CONVERT
from .budget import Budget
from .calls import Caller
from .component import Component, require_no_offloading
from .entries import Entry, allow_offloading, entry_of, install, refuse_offloading, uninstall
from .link import Link
from .parameters import hand_over, take_back
from .placement import Placement


def apply(given: Any, target: Target, limit: int | None, where: Any) -> Placement:
    device, models = _device(where), _models(target)
    for name, model in models.items():
        _require_placeable(name, model, device)
    link = Link(device, get_kernel("weight-codec", version=1))
    components = [Component(name, model, _origin(model)) for name, model in models.items()]
    budget = Budget(link, limit, components)
    caller = Caller(budget, given if target.is_pipeline else None)
    with ExitStack() as locks, ExitStack() as undo:
        _wait_for_calls(target, locks)
        locks.enter_context(caller.lock)
        for component, model in zip(components, models.values(), strict=True):
            if earlier := entry_of(model):
                undo.callback(_take_over, earlier.caller, earlier.component, model)
            else:
                undo.callback(_restore, model, component.origin)
            _take_over(caller, component, model)
        least = budget.least(components, 0)
        if error := budget.refusal(least, f"{target.title} with no activations"):
            raise error
        for model in models.values():
            _move(model, device)
        with one_bar(sum(len(each.weights) for each in components), quiet=True):
            progress(f"Placing {target.title} on {device}")
            budget.fill(step_done)
        link.release_cache()
        undo.pop_all()
    refuse_offloading(given)
    return Placement(budget)


def remove(given: Any, target: Target) -> None:
    """Restores each model in turn. One that is interrupted stays placed."""
    with ExitStack() as locks:
        for model, entry in _wait_for_calls(target, locks).items():
            with ExitStack() as undo:
                undo.callback(_take_over, entry.caller, entry.component, model)
                undo.callback(_move, model, entry.caller.budget.link.device)
                undo.callback(hand_over, model, entry.caller.budget.link)
                _restore(model, entry.component.origin)
                undo.pop_all()
    allow_offloading(given)


def _take_over(caller: Caller, component: Component, model: nn.Module) -> None:
    uninstall(model)
    install(caller, component, model)
    hand_over(model, caller.budget.link)
    component.recount()


def _restore(model: nn.Module, origin: torch.device) -> None:
    entry = entry_of(model)
    take_back(model, origin)
    uninstall(model)
    _move(model, origin)
    if entry:
        entry.caller.budget.link.release_cache()


def _move(model: nn.Module, device: torch.device) -> None:
    """Moves the tensors that are not placed. An offloading hook has the values of a meta one."""
    getattr(type(model), CONVERT)(model, lambda each: each if each.is_meta else each.to(device))


def _wait_for_calls(target: Target, locks: ExitStack) -> dict[nn.Module, Entry]:
    """Returns the models that are placed, also inside a wrapper, and holds back their calls."""
    found = {m: entry for m in target.modules().values() if (entry := entry_of(m))}
    for entry in found.values():
        locks.enter_context(entry.caller.lock)
    return found


def _models(target: Target) -> dict[str, nn.Module]:
    """Names each once, and leaves out one that lies inside another.

    Of a placed model that has been wrapped since, as by torch.compile, it takes the model.
    """
    inside = {each for model in target.components.values() for each in list(model.modules())[1:]}
    names = {model: name for name, model in reversed([*target.components.items()])}
    found = {name or target.title: m for m, name in reversed(names.items()) if m not in inside}
    return {name: unwrapped(m) if entry_of(unwrapped(m)) else m for name, m in found.items()}


def _device(given: Any) -> torch.device:
    backend = default_backend()
    try:
        device = torch.device(backend if given is None else given)
    except (RuntimeError, TypeError) as error:
        raise SamebitsError(f"device is {given!r}; expected 'cuda', 'cuda:N' or 'cpu'") from error
    if device.type == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count() if backend == "cuda" else 0
    if device.type != "cuda" or (device.index or 0) >= count:
        found = ", ".join(["cpu", *(f"cuda:{index}" for index in range(count))])
        raise SamebitsError(f"device is {given!r}; this machine has {found}")
    return device if device.index is not None else torch.device("cuda", torch.cuda.current_device())


def _origin(model: nn.Module) -> torch.device:
    if entry := entry_of(model):
        return entry.component.origin
    return next((t.device for t in chain(model.parameters(), model.buffers())), torch.device("cpu"))


def _require_placeable(name: str, model: nn.Module, device: torch.device) -> None:
    require_no_offloading(name, model)
    for key, parameter in model.named_parameters():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise SamebitsError(f"{name} has no values for {key}; load its weights first")
    for entry in filter(None, map(entry_of, model.modules())):
        if entry.component.module() is not model:
            raise SamebitsError(f"a part of {name} is placed by itself; unplace that first")
        if (there := entry.caller.budget.link.device) != device:
            raise SamebitsError(f"{name} is placed on {there}; unplace it first")
