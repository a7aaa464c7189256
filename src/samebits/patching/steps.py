"""Counts the denoising steps of each request, for `exact_steps`."""

import math
import threading
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import torch

from ..contract.interface import StepCount, Timestep, Wrapper
from ..hosts.forwards import parameters_of

# The progress and the index of each count's last step. Every thread and task has its own.
_last_steps: ContextVar[Mapping["Steps", tuple[float, int]]] = ContextVar("samebits_steps")
_forward = threading.local()  # From a model's forward to those of its attention modules.


@dataclass(frozen=True, eq=False)
class Steps:
    """One count for each thread or task. A pipeline's models share it, as two experts must."""

    exact: int

    def advance(self, progress: float) -> int:
        """Returns the step's index. Guidance repeats a step, and a fall begins another request."""
        known = WeakKeyDictionary(_last_steps.get({}))
        before, index = known.get(self, (math.inf, 0))
        if progress != before:
            index = index + 1 if progress > before else 0
        known[self] = progress, index
        _last_steps.set(known)
        return index


def is_exact_step() -> bool:
    """Tells whether this thread's forward is of a first step. So is a call that has no count."""
    return getattr(_forward, "is_exact", True)


class StepCounter(Wrapper):
    """Wraps the forward of a model, and counts by the timestep among its arguments."""

    steps: StepCount

    def __init__(self, steps: StepCount, kind: str, timestep: Timestep, position: int) -> None:
        self.steps, self._kind, self._timestep, self._position = steps, kind, timestep, position
        self.last_call = "it has not been called yet"

    @classmethod
    def of(cls, module: Any, steps: StepCount, kind: str, timestep: Timestep) -> "Wrapper | None":
        """Returns None unless the module is a whole model."""
        names = parameters_of(module)
        is_model = hasattr(module, "config") and timestep.name in names
        return cls(steps, kind, timestep, names.index(timestep.name)) if is_model else None

    def __call__(
        self, module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        is_by_place = self._position < len(args)
        before = self._count(args[self._position] if is_by_place else kwargs[self._timestep.name])
        try:
            return forward(*args, **kwargs)
        finally:
            _forward.is_exact = before

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _count(self, timesteps: Any) -> bool:
        """Tells the attention modules which step it is, and returns what they were told before."""
        # Rows that are given, such as a first frame, have a timestep that stays at the end.
        given = torch.as_tensor(timesteps).detach()
        index = self.steps.advance(float(given.min() if self._timestep.rises else -given.max()))
        before, _forward.is_exact = is_exact_step(), index < self.steps.exact
        self.last_call = f"{'exact' if _forward.is_exact else self._kind} attention; step {index}"
        return before
