"""One block's graphs: which of them serves a call, and when a new one is worth its capture."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..hosts.torch_settings import kernel_settings
from ..support.torch_private import count_python_kernels
from .lane import Lane, NotNow
from .layout import Layout, Unknown, flatten
from .recording import Recording
from .state import State, Vet

MAX_STATES, MAX_GRAPHS = 4, 8
_MAX_BYTES = 256 << 20  # Of a call's arguments.
_COST = 2  # A capture takes as long as so many replays save.
_LONGEST_PAUSE = 64

_clock = count()


class Scene(NamedTuple):
    """Where a call runs, and whether the GPU is waiting for the host there."""

    block: Any
    lane: Lane
    device: torch.device
    is_host_bound: bool


@dataclass
class _Entry:
    """A kind of call, with the number of its plain ones."""

    used: int = field(default_factory=_clock.__next__)
    calls: int = 0
    recording: Recording | None = None
    refusal: str | None = None


class Graphs:
    """Threads share it with no lock, so its collections are replaced and never edited.

    Attributes:
        why_not: Why the last call that could have gained was not replayed.
    """

    def __init__(self, vet: Vet) -> None:
        self.why_not: str | None = None
        self.states: list[State] = []
        self._entries: dict[Hashable, _Entry] = {}
        self._vet, self._misses, self._debt = vet, 0, 0

    def __len__(self) -> int:
        return sum(entry.recording is not None for entry in self._entries.values())

    def describe(self) -> str | None:
        if self.why_not:
            return f"not replayed, since {self.why_not}"
        return f"{len(self)} graph{'s' * (len(self) > 1)}" if len(self) else None

    def state_of(self, scene: Scene, *, must_add: bool = False) -> State | None:
        """Finds the block's present one. If it changes with each call, it seldom gets a new one."""
        states = self.states
        for state in states:
            if state.holds(scene.block):
                self.states = [state, *(each for each in states if each is not state)]
                self._misses = 0
                return state
        self._misses += scene.is_host_bound
        is_due = self._misses.bit_count() == 1 or self._misses % _LONGEST_PAUSE == 0
        if not (must_add or (scene.is_host_bound and is_due)):
            return None
        try:
            state = State(scene.block, scene.device, self._vet)
        except Unknown as reason:
            self.why_not = str(reason)
            return None
        self.states = [state, *states[: MAX_STATES - 1]]
        return state

    def replayed(
        self, scene: Scene, state: State, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Returns `function(block, *arguments)` from a graph, or else NotImplemented."""
        tensors = list[Tensor]()
        try:
            structure = flatten(arguments, tensors)
            layout, addresses = Layout.of(tensors, scene.device)
        except Unknown as reason:
            self.why_not = str(reason)
            return NotImplemented
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), count_python_kernels()
        settings = tuple(kernel_settings(scene.device.type).values())
        key = state, scene.lane, function, structure, layout, modes, settings
        entry = self._entries.get(key) or (self._add(key) if scene.is_host_bound else None)
        if entry is None:
            return NotImplemented
        entry.used = next(_clock)
        if entry.recording is not None:
            self._debt = max(self._debt - 1, 0)
        elif scene.is_host_bound:
            run = partial(function, scene.block)
            record = partial(Recording, scene.lane, scene.device, run, structure, layout)
            self._capture_if_due(entry, record, layout, partial(state.holds, scene.block))
        if entry.recording is None:
            return NotImplemented
        self.why_not = None
        return entry.recording(addresses)

    def _add(self, key: Hashable) -> _Entry:
        newest = sorted(self._entries.items(), key=lambda item: -item[1].used)
        entry = _Entry()
        self._entries = dict(newest[: MAX_GRAPHS - 1]) | {key: entry}
        return entry

    def _capture_if_due(
        self,
        entry: _Entry,
        record: Callable[[], Recording],
        layout: Layout,
        is_unchanged: Callable[[], bool],
    ) -> None:
        """Waits for a second call, or for more while earlier captures have not paid."""
        entry.calls += 1
        if sum(size for _, size in layout.spans) > _MAX_BYTES:
            entry.refusal = f"its arguments have more than {_MAX_BYTES >> 20} MiB"
        if entry.refusal or entry.calls <= max(1, self._debt - _COST):
            self.why_not = entry.refusal
            return
        try:
            recording = record()
        except (NotNow, torch.OutOfMemoryError) as reason:
            self.why_not, entry.calls = str(reason).partition("\n")[0], -_COST
        except Exception as error:  # If the fault is not the capture's, the plain call raises it.
            self.why_not = entry.refusal = str(error).partition("\n")[0] or repr(error)
        else:
            self._debt += _COST
            entry.recording = recording if is_unchanged() else None
