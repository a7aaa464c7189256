"""What an attention layer runs where diffusers would call its attention backend."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import diffusers_private
from .dependencies import OPS
from .fusion import Fusion
from .guards import against_processor
from .stock_code import Held, hold, replaced
from .ulysses import across_ranks, against_parallelism

TEMPORAL = "temporal-attention"
SDPA = Fusion("attention", "scaled_dot_product_attention")

FUNCTIONS = {"exact": "attention", "int8": "int8_attention", "sol": "sol_attention"}
_NOT_OPTIONS = ("q", "k", "v", "policy", "mask", "scale", "return_mask")
_attention: Any = getattr(OPS.get(SDPA.op), "attention", None)


def native_code(processor: str) -> tuple[str, ...]:
    """The functions between a stock processor, which is "MODULE:CLASS", and torch's kernel."""
    return (
        f"{processor.partition(':')[0]}:dispatch_attention_fn",
        *diffusers_private.native_backend(),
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
        on_a_share: The code that stock runs on a rank's share of the heads.
        steps: Says whether a call is early enough to stay as stock's.
    """

    temporal: Callable[..., Tensor] | None
    kind: str
    policy: Any
    options: Mapping[str, Any]
    repeatable: bool
    processors: tuple[str, ...]
    on_a_share: tuple[Held, ...]
    steps: Any

    @classmethod
    def of(
        cls, optional: Mapping[str, Any], request: Any, processors: tuple[str, ...]
    ) -> "Attention":
        """Raises ValueError for an option that the function lacks."""
        temporal, policy, known = None, None, ["portable"]
        if "attention" in request.needs:
            op = optional[TEMPORAL]
            temporal = getattr(op, FUNCTIONS[request.kind])
            known = [n for n in inspect.signature(temporal).parameters if n not in _NOT_OPTIONS]
            # Another build of the op has a class of its own.
            policy = request.policy and op.TemporalPolicy(**dataclasses.asdict(request.policy))
        if unknown := [name for name in request.options if name not in known]:
            raise ValueError(
                f"{request.kind} attention has no option {unknown[0]!r}; it has {known}"
            )
        asked = request.kind, policy, request.options, request.repeatable
        share = hold([diffusers_private.NATIVE_ON_A_SHARE])
        return cls(temporal, *asked, processors, share, request.steps)

    @property
    def rests(self) -> bool:
        """Whether this call is one of the first steps, which are not approximated."""
        return self.steps is not None and bool(self.steps.is_early)

    def against(self, module: Any, native: tuple[Held, ...]) -> str | None:
        if all(against_processor(module, each) for each in self.processors):
            return "its processor is a custom one"
        sizes = (128,) if self.temporal else (64, 128)
        if (size := head_size(module)) not in sizes:
            return f"its head size is {size}, and not {' or '.join(map(str, sizes))}"
        config = diffusers_private.dispatch_options(module.processor)["parallel_config"]
        if config is not None and (reason := against_parallelism(config)):
            return reason
        if not self.repeatable:
            return None
        return against_native(module, native + self.on_a_share * (config is not None))

    def against_call(self, v: Tensor, mask: Tensor | None) -> str | None:
        if mask is not None and self.kind == "sol":
            return "it was given a mask"
        if mask is not None and self.temporal and mask.dim() > 1 and mask.shape[-2] != 1:
            return "it was given a mask that is not of the keys alone"
        if v.dtype not in (torch.bfloat16, torch.float16):
            return f"it computes in {v.dtype}; cast the model to a half type, or use autocast"
        return SDPA.against(v) if self.repeatable else None

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        *,
        seen: Tensor | None = None,
        scale: float | None = None,
    ) -> Any:
        """On (B, heads, N, head size). Nothing reads the output of a row that is not `seen`."""
        if not self.temporal:
            return _attention(
                q, k, v, mask, seen=seen, scale=scale, repeatable=True, **self.options
            )
        mask = mask if seen is None else seen[:, None, None]
        masked = {} if mask is None else {"mask": mask}
        return self.temporal(q, k, v, self.policy, scale=scale, **masked, **self.options)


def head_size(module: Any) -> int:
    """diffusers' generic attention has no `head_dim`."""
    size: int = getattr(module, "head_dim", None) or module.inner_dim // module.heads
    return size


def attend(
    plan: Any,
    module: Any,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None,
    seen: Tensor | None = None,
    instead: Callable[..., Any] | None = None,
    **options: Any,
) -> Any:
    """On (B, N, heads, head size). `options` are for diffusers' `dispatch_attention_fn`.

    `seen` is (B, N), and stands for a mask that hides both the rows and the columns of its Falses.
    `instead` is called in place of the attention that was asked for.
    """
    options = diffusers_private.dispatch_options(module.processor) | options
    config, asked = options["parallel_config"], plan.attention
    is_asked = asked is not None and not asked.rests
    if not is_asked and (
        _attention is None
        or not plan.native
        or config is not None
        or plan.against(SDPA, v)
        or against_native(module, plan.native)
    ):
        mask = mask if seen is None else seen[:, None, None] & seen[:, None, :, None]
        dispatch = sys.modules[type(module.processor).__module__].dispatch_attention_fn
        return dispatch(q, k, v, attn_mask=mask, dropout_p=0.0, is_causal=False, **options)
    if mask is not None and mask.shape == k.shape[:2]:
        mask = mask[:, None, None]  # As diffusers reads it.
    if is_asked:
        plan.keep_promise(asked.against_call(v, mask))
    asked = asked if instead is None else instead
    here = partial(_heads_first, asked if is_asked else _attention, seen)
    return here(q, k, v, mask) if config is None else across_ranks(here, config, q, k, v, mask)


def _heads_first(
    function: Any, seen: Tensor | None, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> Any:
    tensors = q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2)
    return function(*tensors, mask, seen=seen).transpose(1, 2)
