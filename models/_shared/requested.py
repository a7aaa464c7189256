"""The attention that an option of `patch` asks for: repeatable, biased or approximate."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor

from .interface import SDPA, Family, Request

TEMPORAL = "temporal-attention"
FUNCTIONS = {"exact": "attention", "int8": "int8_attention", "sol": "sol_attention"}
_NOT_OPTIONS = ("q", "k", "v", "policy", "mask", "scale", "return_mask")


@dataclass(frozen=True)
class RequestedAttention:
    """Calls a function of temporal-attention's if `is_temporal`, and else the attention op."""

    function: Callable[..., Tensor]
    is_temporal: bool
    head_sizes: tuple[int, ...]
    kind: str
    policy: Any
    options: Mapping[str, Any]

    @classmethod
    def of(cls, family: Family, request: Request) -> "RequestedAttention":
        """Raises ValueError for an option that the function lacks."""
        is_temporal, kind = request.changes_attention, request.kind or "exact"
        op = family.optional[TEMPORAL] if is_temporal else family.required[SDPA.op]
        function, known = getattr(op, FUNCTIONS[kind]), ["portable"]
        if is_temporal:
            known = [n for n in inspect.signature(function).parameters if n not in _NOT_OPTIONS]
        if unknown := [name for name in request.options if name not in known]:
            raise ValueError(f"{kind} attention has no option {unknown[0]!r}; it has {known}")
        policy = own_policy(op, request)
        return cls(function, is_temporal, op.HEAD_SIZES, kind, policy, request.options)

    def why_not(self, v: Tensor, mask: Tensor | None) -> str | None:
        if mask is not None and self.kind == "sol":
            return "it was given a mask"
        if mask is not None and self.is_temporal and mask.dim() > 1 and mask.shape[-2] != 1:
            return "it was given a mask that is not of the keys alone"
        if v.dtype not in (torch.bfloat16, torch.float16):
            return f"it computes in {v.dtype}; cast the model to a half type, or use autocast"
        return None

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        *,
        seen: Tensor | None = None,
        scale: float | None = None,
        context: Any = None,
    ) -> Tensor:
        if not self.is_temporal:
            options = {"seen": seen, "scale": scale, "repeatable": True, **self.options}
            return self.function(q, k, v, mask, **options)
        mask = mask if seen is None else seen[:, None, None]
        masked = {} if mask is None else {"mask": mask}
        return self.function(q, k, v, self.policy, scale=scale, **masked, **self.options)


def own_policy(op: Any, request: Request) -> Any:
    """Returns the request's policy in this build's class, since each build has its own."""
    return request.policy and op.TemporalPolicy(**asdict(request.policy))
