"""Runs the attention that `patch` was asked for, or raises where it cannot."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..contract.guards import CUSTOM_PROCESSOR
from ..contract.interface import SDPA, Attention, Call, Request, head_size, parallel_config
from ..stock.snapshot import FunctionSnapshot
from .ulysses import across_ranks, why_not_across_ranks

_DESCRIPTIONS = {
    "exact": "exact",
    "int8": "APPROXIMATE: in 8 bits",
    "sol": "APPROXIMATE: sparse (Sol)",
}


@dataclass(frozen=True)
class Requirement:
    """What a module must do, as in "be repeatable". It does that or raises."""

    name: str
    goal: str

    def refusal(self, reason: str) -> str:
        return f"{self.name or 'the model'} cannot {self.goal}: {reason}"

    def raise_if_required(self, reason: str | None) -> None:
        if reason is not None:
            raise RuntimeError(self.refusal(reason))


@dataclass(frozen=True)
class AskedAttention:
    """A package's attention, for one module.

    Attributes:
        processors: The stock ones, each as its module and its class's name.
        on_a_share: The code that stock runs on a rank's share of the heads.
        follows_steps: It stays exact while a `StepCounter` says so.
    """

    function: Attention
    request: Request
    requirement: Requirement
    processors: list[tuple[str, ...]]
    on_a_share: FunctionSnapshot
    follows_steps: bool

    def why_not(self, module: Any, why_not_native: str | None) -> str | None:
        """Says why the module cannot have it. A repeatable one stands only for torch's SDPA."""
        processor = type(module.processor)
        if (processor.__module__, processor.__name__) not in self.processors:
            return CUSTOM_PROCESSOR
        sizes = self.function.head_sizes
        if (size := head_size(module)) not in sizes:
            return f"its head size is {size}, and not {' or '.join(map(str, sizes))}"
        is_parallel = (config := parallel_config(module.processor)) is not None
        if is_parallel and (reason := why_not_across_ranks(config)):
            return reason
        if not self.request.repeatable:
            return None
        is_compiling = torch.compiler.is_compiling()
        return why_not_native or (
            self.on_a_share.why_changed(is_compiling) if is_parallel else None
        )

    def __call__(
        self,
        call: Call,
        config: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        seen: Tensor | None,
        context: Any,
    ) -> Any:
        """Attends on (B, N, heads, head size), across the ranks of `config` if there is one."""
        self.require_fit(call, v, mask)
        here = partial(self._by_head, seen, context)
        return here(q, k, v, mask) if config is None else across_ranks(here, config, q, k, v, mask)

    def require_fit(self, call: Call, v: Tensor, mask: Tensor | None) -> None:
        reason = self.function.why_not(v, mask)
        if reason is None and self.request.repeatable:
            reason = call.refused[v.is_cuda].get(SDPA.op)
        self.requirement.raise_if_required(reason)

    def describe(self) -> str:
        request = self.request
        follows_guide = request.temporal_bias is not None and request.is_followed
        parts = [
            _DESCRIPTIONS[request.kind or "exact"],
            *(f"{name}={value!r}" for name, value in request.options.items()),
            *["with a temporal bias"] * (request.policy is not None),
            *["with a temporal bias wherever a call has a guide video"] * follows_guide,
            *["repeatable"] * request.repeatable,
        ]
        return ", ".join(parts)

    def _by_head(
        self, seen: Tensor | None, context: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any
    ) -> Tensor:
        tensors = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
        return self.function(*tensors, mask, seen=seen, context=context).transpose(1, 2)


class Redirection(torch.overrides.TorchFunctionMode):
    """Sends a stock processor's calls of torch's SDPA to the attention that was asked for."""

    def __init__(self, attention: AskedAttention, call: Call) -> None:
        super().__init__()
        self._attention, self._call = attention, call

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_sdpa = func is torch.nn.functional.scaled_dot_product_attention
        return (self._attend if is_sdpa else func)(*args, **(kwargs or {}))

    def _attend(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attn_mask: Tensor | None = None,
        *,
        scale: float | None = None,
        **others: Any,
    ) -> Tensor:
        attention = self._attention
        reasons = (f"it sets {name}" for name in others if others[name])
        attention.requirement.raise_if_required(next(reasons, None))
        attention.require_fit(self._call, value, attn_mask)
        return attention.function(query, key, value, attn_mask, scale=scale)
