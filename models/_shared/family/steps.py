"""Counts the denoising steps of each picture or video, for `exact_steps`."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import signature
from typing import Any

import torch


@dataclass(frozen=True)
class Timestep:
    """The argument of a model's forward that has it, and whether it rises during a denoising."""

    name: str = "timestep"
    rises: bool = False

    def position_in(self, module: Any) -> int | None:
        """Among the arguments, if the module is a whole model."""
        names = list(signature(type(module).forward).parameters)[1:]
        return names.index(self.name) if hasattr(module, "config") and self.name in names else None


@dataclass(eq=False)
class Counter:
    """Surrounds the forward of a model, and tells `steps` how far each call is."""

    steps: Any
    kind: str
    timestep: Timestep
    position: int
    last_call: str = "it has not been called yet"

    def __call__(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self._count(
            args[self.position] if self.position < len(args) else kwargs[self.timestep.name]
        )
        return forward(*args, **kwargs)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _count(self, timesteps: Any) -> None:
        """Rows that are given, such as a first frame, have a timestep that stays at the end."""
        given = torch.as_tensor(timesteps).detach()
        self.steps.count(float(given.min() if self.timestep.rises else -given.max()))
        kind = "exact" if self.steps.is_early else self.kind
        self.last_call = f"{kind} attention; step {self.steps.index}"
