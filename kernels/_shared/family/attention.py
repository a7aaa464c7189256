"""What an attention layer runs where diffusers would call its attention backend."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from . import diffusers_private
from .dependencies import OPS
from .fusion import Fusion
from .guards import against_processor
from .stock_code import Held, replaced

TEMPORAL = "temporal-attention"
SDPA = Fusion("attention", "scaled_dot_product_attention")

_FUNCTIONS = {"exact": "attention", "int8": "int8_attention", "sol": "sol_attention"}
_NOT_OPTIONS = ("q", "k", "v", "policy", "scale", "return_mask")
_attention: Any = getattr(OPS.get(SDPA.op), "attention", None)


def native_code(processor: str) -> tuple[str, ...]:
    """The functions between a stock processor, which is "MODULE:CLASS", and torch's kernel."""
    return (
        f"{processor.partition(':')[0]}:dispatch_attention_fn",
        diffusers_private.NATIVE_BACKEND,
        "torch.nn.functional:scaled_dot_product_attention",
    )


def against_native(module: Any, native: tuple[Held, ...]) -> str | None:
    """Why a stock processor would not simply call torch's SDPA."""
    return replaced(native) or diffusers_private.against_native_backend(module.processor)


@dataclass(frozen=True)
class Attention:
    """The attention that `patch` was asked for.

    Attributes:
        temporal: The function of temporal-attention's, for a bias or an approximation.
        kind: "exact", "int8" or "sol".
        options: More keyword arguments for the function.
        repeatable: It stands for stock SDPA, whose bytes it must keep, and for no other backend.
        processors: The stock ones' classes, each as "MODULE:CLASS".
    """

    temporal: Callable[..., Tensor] | None
    kind: str
    policy: Any
    options: Mapping[str, Any]
    repeatable: bool
    processors: tuple[str, ...]

    @classmethod
    def of(
        cls, optional: Mapping[str, Any], request: Any, processors: tuple[str, ...]
    ) -> "Attention":
        """Raises ValueError for an option that the function lacks."""
        temporal, policy, known = None, None, ["portable"]
        if request.kind != "exact" or request.policy is not None:
            op = optional[TEMPORAL]
            temporal = getattr(op, _FUNCTIONS[request.kind])
            known = [n for n in inspect.signature(temporal).parameters if n not in _NOT_OPTIONS]
            # Another build of the op has a class of its own.
            policy = request.policy and op.TemporalPolicy(**dataclasses.asdict(request.policy))
        if unknown := [name for name in request.options if name not in known]:
            raise ValueError(
                f"{request.kind} attention has no option {unknown[0]!r}; it has {known}"
            )
        return cls(temporal, request.kind, policy, request.options, request.repeatable, processors)

    def against(self, module: Any, native: tuple[Held, ...]) -> str | None:
        if all(against_processor(module, each) for each in self.processors):
            return "its processor is a custom one"
        sizes = (128,) if self.temporal else (64, 128)
        if (size := getattr(module, "head_dim", 128)) not in sizes:
            return f"its head size is {size}, and not {' or '.join(map(str, sizes))}"
        if diffusers_private.dispatch_options(module.processor)["parallel_config"] is not None:
            return "context parallelism is on"
        return against_native(module, native) if self.repeatable else None

    def against_call(self, v: Tensor, is_masked: bool) -> str | None:
        if is_masked and self.temporal:
            return "it was given a mask"
        if v.dtype not in (torch.bfloat16, torch.float16):
            return f"it computes in {v.dtype}, and not in a half type"
        return SDPA.against(v) if self.repeatable else None

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **more: Any) -> Any:
        """On (B, heads, N, head size). `more` are keywords of the attention op's."""
        if self.temporal:
            return self.temporal(q, k, v, self.policy, **self.options)
        return _attention(q, k, v, mask, repeatable=True, **more, **self.options)


def attend(
    plan: Any,
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    seen: Tensor | None = None,
    **options: Any,
) -> Any:
    """On (B, N, heads, head size). `options` are for diffusers' `dispatch_attention_fn`.

    `seen` is (B, N), and stands for a mask that hides both the rows and the columns of its Falses.
    """
    options = diffusers_private.dispatch_options(module.processor) | options
    if plan.attention:
        plan.keep_promise(plan.attention.against_call(v, mask is not None or seen is not None))
    elif (
        _attention is None
        or not plan.native
        or options["parallel_config"] is not None
        or plan.against(SDPA, v)
        or against_native(module, plan.native)
    ):
        mask = mask if seen is None else seen[:, None, None] & seen[:, None, :, None]
        dispatch = sys.modules[type(module.processor).__module__].dispatch_attention_fn
        return dispatch(q, k, v, attn_mask=mask, dropout_p=0.0, is_causal=False, **options)
    if mask is not None and mask.shape == k.shape[:2]:
        mask = mask[:, None, None]  # As diffusers reads it.
    heads_first = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return (plan.attention or _attention)(*heads_first, mask, seen=seen).transpose(1, 2)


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
