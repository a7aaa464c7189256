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
from .gain import Gain
from .lane import Lane, NotNow
from .layout import Layout, Structure, Unknown, flatten
from .pace import Pace
from .recording import Recording
from .state import State, Vet

MAX_GRAPHS = 8
_MAX_BYTES = 256 << 20  # Of a call's arguments.
_COST = 12  # A capture takes as long as so many replays save, where they save little.
_LONGEST_PAUSE, _MAX_SIZES = 64, 64

_clock = count()


class Scene(NamedTuple):
    """Where a call runs, and whether the GPU is waiting for the host there.

    `size` is the little that is known of a call at no cost.
    """

    block: Any
    lane: Lane
    device: torch.device
    size: Hashable
    is_host_bound: bool


@dataclass
class _Entry:
    """A kind of call that has been seen."""

    gain: Gain
    used: int = field(default_factory=_clock.__next__)
    recording: Recording | None = None
    refusal: str | None = None


class Graphs:
    """Threads share it with no lock, so what they iterate over is replaced and never edited.

    Looking for a graph takes about a third of a plain call's Python. So a look that finds none is
    followed by a pause, in which calls of that size are plain at once.

    Attributes:
        why_not: Why the last call that could have gained was not replayed.
    """

    def __init__(self, pace: Pace, vet: Vet) -> None:
        self.why_not: str | None = None
        self.pauses: dict[Hashable, int] = {}  # The calls left, by size. 0 also keeps looks going.
        self._states: list[State] = []
        self._entries: dict[Hashable, _Entry] = {}
        self._pace, self._vet, self._misses, self._debt = pace, vet, 0, 0

    def __len__(self) -> int:
        return sum(entry.recording is not None for entry in self._entries.values())

    def describe(self) -> str | None:
        if self.why_not:
            return f"not replayed, since {self.why_not}"
        return f"{len(self)} graph{'s' * (len(self) > 1)}" if len(self) else None

    def refuse(self, scene: Scene, reason: object) -> None:
        self.why_not = str(reason).partition("\n")[0] or repr(reason)
        self._pause(scene, _LONGEST_PAUSE)

    def state_of(self, scene: Scene, *, must_add: bool = False) -> State | None:
        """Finds the block's present one. Each that is new in a row doubles the pause."""
        states = self._states
        for state in states:
            if state.holds(scene.block):
                self._states = [state, *(each for each in states if each is not state)]
                self._misses = 0
                return state
        self._pause(scene, self._misses)
        if not (must_add or scene.is_host_bound):
            return None
        self._misses = min(2 * self._misses + 1, _LONGEST_PAUSE)
        try:
            state = State(scene.block, scene.device, self._vet)
        except Unknown as reason:
            self.why_not = str(reason)
            return None
        self._states = [state, *states[: MAX_GRAPHS - 1]]
        return state

    def replayed(
        self, scene: Scene, state: State, function: Callable[..., Any], *arguments: Any
    ) -> Any:
        """Returns `function(block, *arguments)` from a graph or a timed call, or NotImplemented.

        A kind of call is captured when a look finds it again. Earlier captures that have not paid
        put that look off, so only a kind that lasts gets a graph then.
        """
        tensors = list[Tensor]()
        try:
            structure = flatten(arguments, tensors)
            layout, addresses = Layout.of(tensors, scene.device)
        except Unknown as reason:
            self.refuse(scene, reason)
            return NotImplemented
        modes = torch.is_grad_enabled(), torch.is_inference_mode_enabled(), count_python_kernels()
        settings = tuple(kernel_settings(scene.device.type).values())
        key = state, scene.lane, function, structure, layout, modes, settings
        entry, run = self._entries.get(key), partial(function, scene.block)
        if entry is None:
            kind: Any = type(scene.block), function, layout
            entry = self._add(key, self._pace.gain_of(kind))
            self._pause(scene, max(self._debt - _COST, self.pauses.get(scene.size, 0)))
            return entry.gain.plainly(partial(run, *arguments))
        entry.used, may_pay = next(_clock), entry.gain.may_pay()
        is_first = entry.recording is None
        if may_pay is False and (is_first or entry.gain.is_lost):
            if entry.gain.is_lost:
                entry.recording = None
                self.refuse(scene, "its graph takes the GPU longer than its Python takes the host")
            return entry.gain.plainly(partial(run, *arguments))
        if is_first and may_pay:
            self._capture(entry, scene, state, run, structure, layout)
        if (recording := entry.recording) is None:
            return NotImplemented
        self._debt, self.why_not = max(self._debt - 1, 0), None
        return entry.gain.replayed(scene.lane, partial(recording, addresses), is_first=is_first)

    def _pause(self, scene: Scene, calls: int) -> None:
        """Where the GPU is the limit, it lasts until the host is."""
        if len(self.pauses) > _MAX_SIZES:
            self.pauses = {}
        if scene.is_host_bound:
            self.pauses[scene.size] = min(calls, _LONGEST_PAUSE)
        else:
            self.pauses.pop(scene.size, None)

    def _add(self, key: Hashable, gain: Gain) -> _Entry:
        newest, entry = sorted(self._entries.items(), key=lambda item: -item[1].used), _Entry(gain)
        self._entries = dict(newest[: MAX_GRAPHS - 1]) | {key: entry}
        return entry

    def _capture(
        self,
        entry: _Entry,
        scene: Scene,
        state: State,
        run: Callable[..., Any],
        structure: Structure,
        layout: Layout,
    ) -> None:
        if not scene.is_host_bound:
            return self._pause(scene, 0)
        if sum(size for _, size in layout.spans) > _MAX_BYTES:
            entry.refusal = f"its arguments have more than {_MAX_BYTES >> 20} MiB"
        if entry.refusal:
            return self.refuse(scene, entry.refusal)
        try:
            recording = Recording(scene.lane, scene.device, run, structure, layout)
        except (NotNow, torch.OutOfMemoryError) as reason:
            self.refuse(scene, reason)
        except Exception as error:  # If the fault is not the capture's, the plain call raises it.
            self.refuse(scene, error)
            entry.refusal = self.why_not
        else:
            self._debt += _COST
            self._pause(scene, 0)
            entry.recording = recording if state.holds(scene.block) else None
        return None
