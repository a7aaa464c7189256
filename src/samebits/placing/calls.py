"""Runs each call of a placed model: makes room for it, and gets it its weights and tables."""

import threading
import weakref
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..contract.guards import why_not_under_modes
from ..errors import SamebitsError
from ..hosts.diffusers_requests import CutShort
from ..patching.convolutions import LISTENER
from ..patching.foreign_code import foreign_code
from ..support.console import warn
from ..support.torch_private import (
    CALL,
    forward_hooks,
    global_module_hooks,
    mode_of_this_thread,
    modules_of,
)
from .budget import Budget
from .component import Component, Kind
from .dataflow import TIMESTEP, Dataflow
from .prefetch import Prefetcher
from .schedule import Schedule
from .sizes import format_size
from .tables import Lookup, Tables
from .tensor import RUNNING, Placed, Running, linear
from .watch import Need, Watch
from .weight import is_out_of_memory

_MOST_CONVOLUTIONS = 4096

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class DoesNotFit(SamebitsError, torch.OutOfMemoryError):
    """The device ran out of memory with every weight on the host."""


class Caller:
    """Makes the calls of one placement in turns, since its budget has room for one at a time."""

    def __init__(self, budget: Budget, pipeline: Any) -> None:
        self.budget, self.lock = budget, threading.RLock()
        self._pipeline = (lambda: None) if pipeline is None else weakref.ref(pipeline)
        self._schedule, self._is_running = Schedule([]), False

    def run(self, component: Component, method: str, call: Any, arguments: Arguments) -> Any:
        run = partial(call, *arguments[0], **arguments[1])
        with self.lock:
            if self._is_running:
                return run()
            try:
                self._is_running = True
                return self._run(component, method, run, arguments)
            finally:
                self._is_running = False

    def _run(self, component: Component, method: str, run: Any, arguments: Arguments) -> Any:
        budget, link = self.budget, self.budget.link
        link.begin_call()
        link.prefetcher, has_grad = None, torch.is_grad_enabled()
        component.trains = has_grad
        kind = component.kind_of(method, *arguments, budget.negligible)
        self._require_room(component, kind.need)
        budget.begin(component)
        kept = arguments if component.is_denoiser and method == CALL and not has_grad else None
        if kept:
            self._follow_schedule()
        order = component.orders.setdefault((method, has_grad), [])
        try:
            link.prefetcher = Prefetcher(order, budget.prefetch_limit(component), link.stream())
            way = self._run_known if kind.is_known else self._run_watched
            with self._convolving(component, kind.need):
                return way(component, kind, run, kept)
        finally:
            if not has_grad:
                link.prefetcher = None

    @contextmanager
    def _convolving(self, component: Component, need: Need) -> Iterator[None]:
        """Makes room for each new convolution's trial, and warns if memory was short even so."""
        link, seen = self.budget.link, component.convolutions

        def make_room(kind: Hashable, size: int) -> None:
            if kind not in seen:
                seen.add(kind)
                self.budget.make_room(component, need.with_margins() + size)

        count_shortages = link.shortages if component.convolves else lambda: 0
        before, token = count_shortages(), LISTENER.set(make_room)
        try:
            yield
        finally:
            LISTENER.reset(token)
            is_short = count_shortages() > before
            if is_short or len(seen) > _MOST_CONVOLUTIONS:  # A trial that failed is made again.
                seen.clear()
        if is_short:
            warn(
                f"{link.device} was short of memory in {component.name}. cuDNN may then take other "
                "convolutions, whose last bits are not those that it gives with more memory"
            )

    def _require_room(self, component: Component, need: Need) -> None:
        """Raises if the budget is too small. A request does so after its decoder has run too."""
        least = self.budget.least([component], need.peak)
        if error := self.budget.refusal(least, f"this call of {component.name}"):
            request = CutShort.of(self._pipeline())
            if request is None:
                raise error
            request.errors[least] = error

    def _run_watched(
        self, component: Component, kind: Kind, run: Any, kept: Arguments | None
    ) -> Any:
        budget, need = self.budget, kind.need
        budget.prepare(component, need.with_margins())
        dataflow = Dataflow(*component.inputs_of(*kept)) if kept else None
        watch = Watch(need, budget.link.device, partial(budget.make_room, component), dataflow)
        need.total = 0
        try:
            with _running(watch), mode_of_this_thread(watch):
                out = run()
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            least = format_size(budget.least([component], need.peak))
            raise DoesNotFit(
                f"{budget.link.device} is out of memory with every weight on the host; "
                f"this call of {component.name} needs more than {least}"
            ) from error
        self._require_room(component, need)
        kind.is_known = True
        if dataflow:
            before = component.tables.get(kind.sample)
            component.tables[kind.sample] = Tables(watch.uses, dataflow.has_edits, before)
        component.recent_needs.append(activations := _activations(component, need))
        budget.make_room(component, activations)  # For a backward.
        return out

    def _run_known(self, component: Component, kind: Kind, run: Any, kept: Arguments | None) -> Any:
        budget, activations = self.budget, _activations(component, kind.need)
        tables = component.tables.get(kind.sample) if kept else None
        room = budget.room_for_tables(component, activations) if tables else 0
        can_serve = room > 0 and not why_not_under_modes()
        lookup = (
            self._lookup(component, tables, room, kept) if tables and kept and can_serve else None
        )
        if lookup is None:
            component.serve(None)
        budget.prepare(component, activations)
        component.recent_needs.append(activations)
        try:
            with _running(_Known(lookup)):
                out = run()
        except RuntimeError as error:
            if is_out_of_memory(error):  # The next such call is watched, and has more room.
                kind.is_known = False
                kind.need.grow_hidden()
            raise
        if tables and lookup and lookup.finish():
            kind.is_known = not tables.are_outdated
        return out

    def _lookup(
        self, component: Component, tables: Tables, room: int, arguments: Arguments
    ) -> Lookup:
        model: Any = component.module()
        # An edit through `.data` leaves no mark, and in inference mode none does.
        may_edit = tables.has_edits and torch.is_inference_mode_enabled()
        is_sure = not may_edit and not foreign_code(modules_of(model))
        inputs = component.inputs_of(*arguments)[1]
        schedule, timestep = self._schedule, inputs.get(TIMESTEP)
        steps = schedule.steps if timestep is not None and schedule.is_likely_of(timestep) else 0
        following = partial(schedule.after, timestep) if timestep is not None and steps else None
        served = tables.worthwhile(steps, room)
        component.serve(tables, {weight: size for weight, (_, size) in served.items()})
        if served and not tables.is_hooked:
            _hook_activations(model, served)
            tables.is_hooked = True
        tables.clear_if_settings_changed(self.budget.link.device)
        lookup = Lookup(served, steps, inputs, following, notices_edits=is_sure)
        self.budget.link.prefetcher.will_use = lookup.will_use
        return lookup

    def _follow_schedule(self) -> None:
        """Frees the results of the last request, if another has begun."""
        before, self._schedule = self._schedule, self._schedule.now_in(self._pipeline())
        if self._schedule is not before:
            for component in self.budget.components:
                component.recount()
                for tables in component.tables.values():
                    tables.clear()


class _Known:
    """A call that is not watched."""

    def __init__(self, lookup: Lookup | None) -> None:
        self.lookup = lookup

    def linear(self, x: Tensor, parameter: Placed, bias: Tensor | None) -> Tensor:
        kept = self.lookup.linear(x, parameter, bias) if self.lookup else None
        return linear(x, parameter, bias) if kept is None else kept

    def lends(self, x: Tensor, parameter: Placed) -> bool:
        return self.lookup is None or not self.lookup.serves(parameter)


@contextmanager
def _running(call: Running) -> Iterator[None]:
    token = RUNNING.set(call)
    try:
        yield
    finally:
        RUNNING.reset(token)


def _activations(component: Component, need: Need) -> int:
    """Adds, under grad, what the backward of one checkpointed block makes again and holds."""
    return need.with_margins() + torch.is_grad_enabled() * need.total // component.blocks


def _hook_activations(model: Any, served: Any) -> None:
    """Puts `note_activation` on each SiLU that stands beside a weight with a table."""
    for parent in model.modules():
        for child in parent.children():
            is_new = type(child) is nn.SiLU and note_activation not in forward_hooks(child).values()
            if is_new and any(each in served for each in parent.parameters()):
                child.register_forward_hook(note_activation)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def note_activation(module: nn.SiLU, args: tuple[Tensor, ...], out: Tensor) -> None:
    running = RUNNING.get()
    is_alone = len(forward_hooks(module)) == 1 and not any(global_module_hooks())
    is_pure = type(module) is nn.SiLU and not module.inplace and "forward" not in vars(module)
    if isinstance(running, _Known) and running.lookup and args and is_alone and is_pure:
        running.lookup.note_pure(nn.SiLU, args[0], out)
