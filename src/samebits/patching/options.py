"""The options of `patch`. Each stays on a model until a later patch names it."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any, TypeGuard

from ..errors import SamebitsError
from ..formats.model import Option

KINDS = ("exact", "int8", "sol")
_OF_APPROXIMATIONS = {"exact_steps", "exact_blocks"}
OF_ATTENTION = {"attention", "temporal_bias", "policy", "attention_options", *_OF_APPROXIMATIONS}


class _AsBefore:
    def __repr__(self) -> str:
        return "<as before>"


AS_BEFORE: Any = _AsBefore()


@dataclass(frozen=True, eq=False)
class Options:
    """Those of one module. `temporal_bias` has the fields that were given, if there is a bias.

    Attributes:
        is_exact_block: Whether `exact_blocks` picked the module's block. None until that is known.
        is_followed: The module lies inside a model whose calls its family follows.
    """

    attention: str | None = None
    temporal_bias: Mapping[str, Any] | None = None
    policy: Any = None
    attention_options: Mapping[str, Any] = field(default_factory=dict)
    exact_steps: int = 0
    exact_blocks: tuple[int, ...] = ()
    repeatable: bool = False
    batch_invariant: bool = False
    replay: bool = True
    registry: Path | None = None
    is_exact_block: bool | None = None
    is_followed: bool = False

    @property
    def kind(self) -> str | None:
        """Names the attention that runs in place of the model's own, if one does."""
        is_exact = self.repeatable or self.policy is not None or self.temporal_bias is not None
        return self.attention or ("exact" if is_exact else None)

    @property
    def approximates(self) -> bool:
        return self.attention not in (None, "exact")

    @property
    def needs(self) -> set[Option]:
        """Names the options that a model package must offer."""
        asked: dict[Option, bool] = {
            "temporal_bias": self.temporal_bias is not None,
            "attention": self.approximates or self.policy is not None,
            "repeatable": self.repeatable,
        }
        return {option for option, chosen in asked.items() if chosen}

    def updated(self, named: Mapping[str, Any], *, is_part: bool = False) -> "Options":
        """Returns them with the values that `parse` gave. One that these make void is dropped.

        A part of what is patched takes only those that concern its own attention.
        """
        new = replace(self, **named)
        if is_part and not new.approximates:
            named = {name: value for name, value in named.items() if name not in _OF_APPROXIMATIONS}
        void: dict[str, Any] = {}
        if is_part and new.kind is None:
            new = replace(new, attention_options={})
        if new.kind != self.kind:
            void["attention_options"] = {}
        if not new.approximates:
            void |= {"exact_steps": 0, "exact_blocks": ()}
        if named.get("policy") is not None:
            void["temporal_bias"] = None
        if named.get("temporal_bias") is not None:
            void["policy"] = None
        if "exact_blocks" in named or not new.approximates:
            void["is_exact_block"] = None
        if OF_ATTENTION & named.keys():
            void["is_followed"] = False
        new = replace(new, **{name: value for name, value in void.items() if name not in named})
        new._require_consistency()
        return new

    def _require_consistency(self) -> None:
        if self.repeatable and self.approximates:
            raise SamebitsError(
                f"{self.attention} attention has no gradient, so it cannot be repeatable; "
                "pass repeatable=False or attention=False"
            )
        if self.policy is not None and self.temporal_bias is not None:
            raise SamebitsError("temporal_bias makes a policy for each call; pass it or policy=")
        if self.kind is None and self.attention_options:
            raise SamebitsError("attention_options needs attention=; choose one")
        if (self.exact_steps or self.exact_blocks) and not self.approximates:
            name = "exact_steps" if self.exact_steps else "exact_blocks"
            raise SamebitsError(f'{name} needs an approximation, such as attention="int8"')

    def __deepcopy__(self, memo: object) -> "Options":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as None, since a pickled model comes back as a stock one."""
        return type(None), ()


def parse(named: Mapping[str, Any]) -> dict[str, Any]:
    """Turns the arguments of `patch` into fields of `Options`, or raises."""
    off = Options(replay=False)
    return {
        name: getattr(off, name) if value is None or value is False else _parsed(name, value)
        for name, value in named.items()
    }


def as_flag(name: str, value: object) -> bool:
    """Refuses text, since "false" from a configuration file would count as true."""
    if isinstance(value, str):
        raise SamebitsError(f"{name} is {value!r}; expected True or False")
    return bool(value)


def _parsed(name: str, value: Any) -> Any:
    match name:
        case "attention" if value not in KINDS:
            raise SamebitsError(f"attention is {value!r}; choose from {', '.join(KINDS)}")
        case "temporal_bias" if value is True:
            return {}
        case "temporal_bias" | "attention_options":
            if isinstance(value, Mapping):
                return dict(value)
            wanted = "True, False or a dict of its fields" if name == "temporal_bias" else "a dict"
            raise SamebitsError(f"{name} is {value!r}; expected {wanted}")
        case "policy" if type(value).__name__ != "TemporalPolicy":
            raise SamebitsError(
                f"policy has type {type(value).__name__}; expected a TemporalPolicy"
            )
        case "exact_steps":
            if _is_whole(value) and value >= 0:
                return int(value)
            raise SamebitsError(f"exact_steps is {value!r}; expected a whole number from 0")
        case "exact_blocks":
            if isinstance(value, Collection) and all(map(_is_whole, value)):
                return tuple(map(int, value))
            raise SamebitsError(f"exact_blocks is {value!r}; expected indices, such as [0, 1, -1]")
        case "repeatable" | "batch_invariant" | "replay":
            return as_flag(name, value)
        case "registry":
            if isinstance(value, str | os.PathLike):
                return Path(value).absolute()
            raise SamebitsError(f"registry is {value!r}; expected the path of a folder")
    return value


def _is_whole(number: object) -> TypeGuard[int]:
    return isinstance(number, Integral) and not isinstance(number, bool)
