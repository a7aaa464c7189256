"""What an attention layer runs in place of diffusers' backend, if `patch` is asked for that."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import diffusers_private
from .fusion import Fusion
from .guards import against_processor
from .stock_code import Held, hold, replaced

OP = "temporal-attention"
HEAD_SIZE = 128
HALF_TYPES = (torch.bfloat16, torch.float16)

SDPA = Fusion(OP, "scaled_dot_product_attention")

_FUNCTIONS = {"exact": "attention", "int8": "int8_attention", "sol": "sol_attention"}
_NOT_OPTIONS = ("q", "k", "v", "policy", "scale", "return_mask")


def native_code(processor: str) -> tuple[str, ...]:
    """The functions between a stock processor, which is "MODULE:CLASS", and torch's kernel."""
    return (
        f"{processor.partition(':')[0]}:dispatch_attention_fn",
        diffusers_private.NATIVE_BACKEND,
        "torch.nn.functional:scaled_dot_product_attention",
    )


@dataclass(frozen=True)
class Attention:
    """One call of temporal-attention.

    Attributes:
        kind: "exact", "int8" or "sol".
        options: More keyword arguments for `function`.
        repeatable: It stands for stock SDPA, whose bytes it must keep, and for no other backend.
        processor: The stock one's class, as "MODULE:CLASS".
    """

    function: Callable[..., Tensor]
    kind: str
    policy: Any
    options: Mapping[str, Any]
    repeatable: bool
    processor: str
    native: tuple[Held, ...]

    @classmethod
    def of(cls, op: Any, request: Any, processor: str) -> "Attention":
        """Raises ValueError for an option that the function lacks."""
        function = getattr(op, _FUNCTIONS[request.kind])
        known = [n for n in inspect.signature(function).parameters if n not in _NOT_OPTIONS]
        if unknown := [name for name in request.options if name not in known]:
            raise ValueError(
                f"{request.kind} attention has no option {unknown[0]!r}; it has {known}"
            )
        # Another build of the op has a class of its own.
        policy = request.policy and op.TemporalPolicy(**dataclasses.asdict(request.policy))
        chosen = request.kind, policy, request.options, request.repeatable
        return cls(function, *chosen, processor, hold(native_code(processor)))

    def against(self, module: Any) -> str | None:
        if against_processor(module, self.processor):
            return "its processor is a custom one"
        if module.head_dim != HEAD_SIZE:
            return f"its head size is {module.head_dim}, and not {HEAD_SIZE}"
        if diffusers_private.dispatch_options(module.processor)["parallel_config"] is not None:
            return "context parallelism is on"
        if not self.repeatable:
            return None
        return replaced(self.native) or diffusers_private.against_native_backend(module.processor)

    def against_call(self, v: Tensor, mask: Tensor | None) -> str | None:
        if mask is not None:
            return "it was given a mask"
        if v.dtype not in HALF_TYPES:
            return f"it computes in {v.dtype}, and not in a half type"
        return SDPA.against(v) if self.repeatable else None

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """On (B, N, heads, 128)."""
        q, k, v = [x.transpose(1, 2) for x in (q, k, v)]
        return self.function(q, k, v, self.policy, **self.options).transpose(1, 2)


def against_weights(module: Any) -> str | None:
    """An early word for what `against_call` would find. Autocast and FSDP2 may cast them later."""
    matrices = [weight for weight in module.parameters() if weight.dim() == 2]
    if torch.is_autocast_enabled("cuda") or torch.is_autocast_enabled("cpu"):
        return None
    if matrices and all(type(w) is torch.nn.Parameter and w.element_size() > 2 for w in matrices):
        return (
            f"its weights are {matrices[0].dtype}; cast the model to a half type, or patch "
            "it inside autocast or after fully_shard"
        )
    return None
