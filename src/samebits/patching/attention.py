"""Which attention `patch` was asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SamebitsError
from ..formats.model import Option

DESCRIPTIONS = {
    "exact": "exact",
    "int8": "APPROXIMATE: q and k in 8 bits",
    "sol": "APPROXIMATE: sparse (Sol)",
}


@dataclass(frozen=True)
class Request:
    """`kind` is None where the denoiser keeps its own attention."""

    kind: str | None
    policy: Any
    options: Mapping[str, Any]
    repeatable: bool

    @classmethod
    def of(
        cls, kind: str | None, policy: Any, options: Mapping[str, Any] | None, repeatable: bool
    ) -> "Request":
        if kind not in (None, *DESCRIPTIONS):
            raise SamebitsError(f"attention is {kind!r}; choose from {', '.join(DESCRIPTIONS)}")
        if isinstance(repeatable, str):
            raise SamebitsError(f"repeatable is {repeatable!r}; expected True or False")
        if repeatable and kind not in (None, "exact"):
            raise SamebitsError(f"{kind} attention has no gradient, so it cannot be repeatable")
        if policy is not None and type(policy).__name__ != "TemporalPolicy":
            raise SamebitsError(
                f"policy has type {type(policy).__name__}; expected a TemporalPolicy"
            )
        if options is not None and not isinstance(options, Mapping):
            raise SamebitsError(f"attention_options is {options!r}; expected a dict")
        if kind is None and (repeatable or policy is not None):
            kind = "exact"
        if kind is None and options:
            raise SamebitsError("attention_options needs attention=; choose one")
        return cls(kind, policy, dict(options or {}), bool(repeatable))

    @property
    def needs(self) -> list[Option]:
        """The options of a model package that it takes."""
        is_sdpa = self.kind in (None, "exact") and self.policy is None
        asked: dict[Option, bool] = {"attention": not is_sdpa, "repeatable": self.repeatable}
        return [option for option, chosen in asked.items() if chosen]


def describe(attention: Any) -> str:
    parts = [
        DESCRIPTIONS[attention.kind],
        *(f"{name}={value!r}" for name, value in attention.options.items()),
        *["with a temporal bias"] * (attention.policy is not None),
        *["repeatable"] * attention.repeatable,
    ]
    return ", ".join(parts)
