"""Which attention `patch` was asked for."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, TypeGuard

from ..errors import SamebitsError
from ..formats.model import Option

DESCRIPTIONS = {
    "exact": "exact",
    "int8": "APPROXIMATE: in 8 bits",
    "sol": "APPROXIMATE: sparse (Sol)",
}


@dataclass(eq=False)
class Steps:
    """Which step of a denoising it is. A pipeline's models share one, as two experts must."""

    exact: int
    index: int = 0
    is_early: bool = True
    _progress: float = math.inf

    def count(self, progress: float) -> None:
        """It rises from step to step, so a fall begins another video. Guidance repeats one."""
        if progress != self._progress:
            self.index = self.index + 1 if progress > self._progress else 0
        self._progress, self.is_early = progress, self.index < self.exact

    def __deepcopy__(self, memo: object) -> "Steps":
        return self  # A copy of a model shares its plans, which hold this.


@dataclass(frozen=True)
class Request:
    """The options of `patch` that a model package reads.

    Attributes:
        kind: None where the denoiser keeps its own attention.
        temporal_bias: The fields that were given for it, or None if there is no such bias.
        steps: None if no step is kept exact.
        is_surrounded: The module that is being planned lies inside one that its family surrounds.
    """

    kind: str | None
    policy: Any
    options: Mapping[str, Any]
    repeatable: bool
    temporal_bias: Mapping[str, Any] | None = None
    steps: Steps | None = None
    exact_blocks: tuple[int, ...] = ()
    is_surrounded: bool = False

    @classmethod
    def of(
        cls,
        kind: str | None,
        policy: Any,
        options: Mapping[str, Any] | None,
        repeatable: bool,
        temporal_bias: bool | Mapping[str, Any] | None = False,
        exact_steps: int = 0,
        exact_blocks: Collection[int] = (),
    ) -> "Request":
        if kind not in (None, *DESCRIPTIONS):
            raise SamebitsError(f"attention is {kind!r}; choose from {', '.join(DESCRIPTIONS)}")
        require_flag("repeatable", repeatable)
        approximates = kind not in (None, "exact")
        if repeatable and approximates:
            raise SamebitsError(f"{kind} attention has no gradient, so it cannot be repeatable")
        curve = _curve(temporal_bias, policy)
        if options is not None and not isinstance(options, Mapping):
            raise SamebitsError(f"attention_options is {options!r}; expected a dict")
        if kind is None and (repeatable or policy is not None or curve is not None):
            kind = "exact"
        if kind is None and options:
            raise SamebitsError("attention_options needs attention=; choose one")
        exact = _exact_parts(exact_steps, exact_blocks, approximates)
        return cls(kind, policy, dict(options or {}), bool(repeatable), curve, *exact)

    @property
    def needs(self) -> list[Option]:
        """The options of a model package that it takes."""
        asked: dict[Option, bool] = {
            "temporal_bias": self.temporal_bias is not None,
            "attention": self.kind not in (None, "exact") or self.policy is not None,
            "repeatable": self.repeatable,
        }
        return [option for option, chosen in asked.items() if chosen]

    def afresh(self) -> "Request":
        """With a count of steps of its own."""
        return replace(self, steps=self.steps and Steps(self.steps.exact))

    def only_repeatable(self) -> "Request":
        """For a module that is neither biased nor approximated."""
        return Request("exact", None, {}, repeatable=True)

    def exactly(self) -> "Request":
        """For a step or a block that is not approximated. It keeps any bias."""
        shared = {name: value for name, value in self.options.items() if name == "portable"}
        return replace(self, kind="exact", options=shared, steps=None)


def require_flag(name: str, value: object) -> None:
    """The text "false", as a configuration file may give it, would count as true."""
    if isinstance(value, str):
        raise SamebitsError(f"{name} is {value!r}; expected True or False")


def _curve(temporal_bias: object, policy: object) -> dict[str, Any] | None:
    if policy is not None and type(policy).__name__ != "TemporalPolicy":
        raise SamebitsError(f"policy has type {type(policy).__name__}; expected a TemporalPolicy")
    if temporal_bias is None or temporal_bias is False:
        return None
    if temporal_bias is not True and not isinstance(temporal_bias, Mapping):
        raise SamebitsError(
            f"temporal_bias is {temporal_bias!r}; expected True, False or a dict of its fields"
        )
    if policy is not None:
        raise SamebitsError("temporal_bias makes a policy for each call; pass it or policy=")
    return dict(temporal_bias) if isinstance(temporal_bias, Mapping) else {}


def _exact_parts(
    steps: object, blocks: object, approximates: bool
) -> tuple[Steps | None, tuple[int, ...]]:
    if not _is_whole(steps) or steps < 0:
        raise SamebitsError(f"exact_steps is {steps!r}; expected a whole number from 0")
    if not isinstance(blocks, Collection) or not all(map(_is_whole, blocks)):
        raise SamebitsError(f"exact_blocks is {blocks!r}; expected indices, such as [0, 1, -1]")
    if (steps or len(blocks)) and not approximates:
        name = "exact_steps" if steps else "exact_blocks"
        raise SamebitsError(f'{name} needs an approximation, such as attention="int8"')
    return Steps(int(steps)) if steps else None, tuple(map(int, blocks))


def _is_whole(number: object) -> TypeGuard[int]:
    return isinstance(number, Integral) and not isinstance(number, bool)


def has_bias(attention: Any) -> bool:
    return attention.policy is not None or _follows_calls(attention)


def _follows_calls(attention: Any) -> bool:
    return getattr(attention, "curve", None) is not None


def describe(attention: Any) -> str:
    parts = [
        DESCRIPTIONS[attention.kind],
        *(f"{name}={value!r}" for name, value in attention.options.items()),
        *["with a temporal bias"] * (attention.policy is not None),
        *["with a temporal bias wherever a call has a guide video"] * _follows_calls(attention),
        *["repeatable"] * attention.repeatable,
    ]
    return ", ".join(parts)
