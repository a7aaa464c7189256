"""Guesses the timesteps that a pipeline will give its denoiser, from its schedulers."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

_MOST_STEPS = 64

# What pipelines make of a scheduler's timesteps, in the argument's dtype. The likeliest are first.
_SCALINGS: tuple[Callable[[Tensor, torch.dtype], Tensor], ...] = (
    lambda t, dtype: t.to(dtype) / 1000,
    lambda t, dtype: t,
    lambda t, dtype: (1000 - t) / 1000,
    lambda t, dtype: t / 1000,
    lambda t, dtype: 1 - t / 1000,
)


class Schedule:
    """Those of one request."""

    def __init__(self, timesteps: list[Tensor]) -> None:
        self._timesteps = timesteps
        self.steps = min(max(map(len, timesteps), default=0), _MOST_STEPS)
        self._series: dict[torch.dtype, list[list[float]]] = {}
        self._seen: set[float] = set()
        self._is_followed = False

    def now_in(self, pipeline: Any) -> "Schedule":
        """Returns itself, unless a scheduler has been set up for another request."""
        components = getattr(pipeline, "__dict__", {}).values()
        found = [getattr(c, "timesteps", None) for c in components if hasattr(c, "set_timesteps")]
        tensors = [each for each in found if isinstance(each, Tensor) and each.dim() == 1]
        is_same = list(map(id, tensors)) == list(map(id, self._timesteps))
        return self if is_same else Schedule(tensors)

    def is_likely_of(self, timestep: Tensor) -> bool:
        """Tells whether it is one of these steps. If the last one was, the GPU is not asked."""
        return self._is_followed or bool(self.steps and self._ahead_of(timestep))

    def after(self, timestep: Tensor) -> list[Tensor]:
        """Makes the arguments after this one.

        A value that is in no series, as that of a given frame, is expected to stay.
        """
        ahead = self._ahead_of(timestep)
        count = min(max(map(len, ahead.values()), default=0), self.steps - 1)
        following = [timestep.clone() for _ in range(count)]
        for value, later in ahead.items():
            where = timestep == value
            for argument, each in zip(following, later, strict=False):
                argument.masked_fill_(where, each)
        return following

    def _ahead_of(self, timestep: Tensor) -> dict[float, list[float]]:
        """Returns, for each of its values that is in a series, the rest of that series."""
        values = timestep.cpu().unique().tolist()
        self._seen.update(values)
        series = sorted(self._in(timestep.dtype), key=lambda each: -len(self._seen & {*each}))
        ahead = {}
        for value in values:
            if own := next((each for each in series if value in each), None):
                ahead[value] = own[own.index(value) + 1 :]
        self._is_followed = bool(ahead)
        return ahead

    def _in(self, dtype: torch.dtype) -> list[list[float]]:
        """Computes on the schedulers' device, since a GPU divides otherwise than a CPU."""
        if dtype not in self._series:
            scaled = (scale(t, dtype) for scale in _SCALINGS for t in self._timesteps)
            self._series[dtype] = [each.to(dtype).tolist() for each in scaled]
        return self._series[dtype]
