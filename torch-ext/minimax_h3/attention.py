"""What a MiniMaxH3Attention layer runs in place of diffusers' backend, if it is given one."""

import sys
from dataclasses import dataclass, field
from pickle import PicklingError
from typing import Any

import torch
from torch import Tensor

from . import _kernels, obstacles

ATTRIBUTE = "_samebits_attention"  # Where the layer looks for it.
HEAD_SIZE = 128
HALF_TYPES = (torch.bfloat16, torch.float16)

TemporalPolicy = _kernels.temporal.TemporalPolicy
FUNCTIONS = {
    "exact": _kernels.temporal.attention,
    "int8": _kernels.temporal.int8_attention,
    "sol": _kernels.temporal.sol_attention,
}


@dataclass(frozen=True)
class Attention:
    """One call of temporal-attention. It was asked for, so where it cannot run it raises.

    Attributes:
        name: Its module's, for errors.
        kind: A key of FUNCTIONS.
        options: More keyword arguments for that function.
        repeatable: It stands for stock SDPA, whose bytes it must keep, and for no other backend.
    """

    name: str
    kind: str = "exact"
    policy: Any = None
    options: dict[str, Any] = field(default_factory=dict)
    repeatable: bool = False

    def obstacle(self, module: Any) -> str | None:
        if obstacles.in_processor(module):
            return "its processor is a custom one"
        if module.head_dim != HEAD_SIZE:
            return f"its head size is {module.head_dim}, and not {HEAD_SIZE}"
        if module.processor._parallel_config is not None:
            return "context parallelism is on"
        if self.repeatable and (backend := _backend(module.processor)) != "native":
            return f"its attention backend is {backend}, and not native"
        return None

    def require(self, module: Any, mask: Tensor | None) -> None:
        if reason := "it was given a mask" if mask is not None else self.obstacle(module):
            raise RuntimeError(self.refusal(reason))

    def refusal(self, reason: str) -> str:
        wanted = "be repeatable" if self.repeatable else f"run {self.kind} attention"
        return f"{self.name or 'the model'} cannot {wanted}: {reason}"

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """On (B, N, heads, 128)."""
        if v.dtype not in HALF_TYPES:
            raise RuntimeError(self.refusal(f"it computes in {v.dtype}, and not in a half type"))
        q, k, v = [x.transpose(1, 2) for x in (q, k, v)]
        out: Tensor = FUNCTIONS[self.kind](q, k, v, self.policy, **self.options)
        return out.transpose(1, 2)

    def __deepcopy__(self, memo: object) -> "Attention":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled model loses its layers, and so would lose a bias without a word."""
        raise PicklingError(
            f"{self.name or 'the model'} runs samebits' attention, which a pickle would lose; "
            "save the state dict, or unpatch the model first"
        )


def _backend(processor: Any) -> str:
    registry = sys.modules["diffusers.models.attention_dispatch"]._AttentionBackendRegistry
    chosen = processor._attention_backend
    chosen = registry.get_active_backend()[0] if chosen is None else chosen
    name: str = getattr(chosen, "value", chosen)
    return name
