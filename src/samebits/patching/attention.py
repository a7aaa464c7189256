"""Which attention `patch` was asked for, and whether each module of a model can run it."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..errors import SamebitsError

DESCRIPTIONS = {
    "exact": "exact",
    "int8": "APPROXIMATE: q and k in 8 bits",
    "sol": "APPROXIMATE: sparse (Sol)",
}
_NOT_OPTIONS = ("q", "k", "v", "policy", "scale", "return_mask")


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
        if repeatable and kind not in (None, "exact"):
            raise SamebitsError(f"{kind} attention has no gradient, so it cannot be repeatable")
        if policy is not None and type(policy).__name__ != "TemporalPolicy":
            raise SamebitsError(
                f"policy is a {type(policy).__name__}; expected a "
                'samebits.get_kernel("temporal-attention").TemporalPolicy'
            )
        if options is not None and not isinstance(options, Mapping):
            raise SamebitsError(f"attention_options is {options!r}; expected a dict")
        if kind is None and (repeatable or policy is not None):
            kind = "exact"
        if kind is None and options:
            raise SamebitsError("attention_options needs attention=; choose one")
        return cls(kind, policy, dict(options or {}), repeatable)

    def plan(self, model: Any, names: Iterable[str], attention: Any) -> dict[str, Any]:
        """An `attention.Attention` for each of these attention modules that should get one."""
        if self.kind is None:
            return {}
        parameters = inspect.signature(attention.FUNCTIONS[self.kind]).parameters
        known = [name for name in parameters if name not in _NOT_OPTIONS]
        if unknown := [name for name in self.options if name not in known]:
            raise SamebitsError(
                f"{self.kind} attention has no option {unknown[0]!r}; it has {known}"
            )
        # Another build of the kernel has a class of its own.
        policy = self.policy and attention.TemporalPolicy(**dataclasses.asdict(self.policy))

        planned = {}
        for name in names:
            module = model.get_submodule(name)
            if not in_refiner(model, name):
                planned[name] = attention.Attention(
                    name, self.kind, policy, self.options, self.repeatable
                )
            elif self.repeatable:
                planned[name] = attention.Attention(name, repeatable=True)
            else:
                continue
            if reason := planned[name].obstacle(module) or _in_weights(module):
                raise SamebitsError(planned[name].refusal(reason))
        if not planned:
            raise SamebitsError("the model has no attention module to replace")
        return planned


def in_refiner(model: Any, name: str) -> bool:
    """By its parent's classes, of which FSDP2 adds one."""
    parent = model.get_submodule(name.rpartition(".")[0])
    return any(kind.__name__ == "MiniMaxH3TokenRefinerBlock" for kind in type(parent).__mro__)


def describe(attention: Any) -> str:
    parts = [
        DESCRIPTIONS[attention.kind],
        *(f"{name}={value!r}" for name, value in attention.options.items()),
        *["with a temporal bias"] * (attention.policy is not None),
        *["repeatable"] * attention.repeatable,
    ]
    return ", ".join(parts)


def _in_weights(module: Any) -> str | None:
    """Autocast and FSDP2 may cast the weights later. Each call is checked again in any case."""
    import torch

    matrices = [weight for weight in module.parameters() if weight.dim() == 2]
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return None
    if matrices and all(type(w) is torch.nn.Parameter and w.element_size() > 2 for w in matrices):
        return (
            f"its weights are {matrices[0].dtype}; cast the model to a half type, or patch "
            "it inside autocast or after fully_shard"
        )
    return None
