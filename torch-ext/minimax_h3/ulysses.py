"""The attention that `patch` was asked for, under diffusers' Ulysses context parallelism.

The ranks trade their rows of every head for every row of some heads. Each then has the whole
sequence, so a policy's rows keep their meaning. The trade is diffusers' own, as for its backends.
"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._family.attention import Attention, against_native
from ._family.diffusers_private import dispatch_options
from ._family.stock_code import Held, hold, replaced

Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]

_DISPATCH = "diffusers.models.attention_dispatch"
_FOR_ONE_RANK = "context parallelism is on"


@dataclass(frozen=True)
class Divisible(Attention):
    """One that also runs on a rank's share of the heads.

    Attributes:
        on_a_share: The code that stock runs there.
    """

    on_a_share: tuple[Held, ...]

    @classmethod
    def like(cls, asked: Attention) -> "Divisible":
        return cls(**vars(asked), on_a_share=hold([f"{_DISPATCH}:_native_attention_forward_op"]))

    def against(self, module: Any, native: tuple[Held, ...]) -> str | None:
        if (reason := super().against(module, native)) != _FOR_ONE_RANK:
            return reason
        if parallelism(module).context_parallel_config.ring_degree > 1:
            return "ring attention divides its keys among the ranks; set only ulysses_degree"
        if not self.repeatable:
            return None
        return against_native(module, native) or replaced(self.on_a_share)


def parallelism(attention: Any) -> Any:
    """An attention module's configuration, or None where no rows are divided among ranks."""
    return dispatch_options(attention.processor)["parallel_config"]


def is_divided(model: Any) -> bool:
    """Whether the whole model divides its rows among ranks."""
    return getattr(model._parallel_config, "context_parallel_config", None) is not None


def across_ranks(
    attend: Attend, config: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> Any:
    """On (B, this rank's rows, heads, head size)."""
    return sys.modules[_DISPATCH]._templated_context_parallel_attention(
        # Autocast may have left these two in float32, and is off in the backward.
        q.to(v.dtype),
        k.to(v.dtype),
        v,
        mask,
        forward_op=partial(_forward, attend),
        backward_op=partial(_backward, attend),
        _parallel_config=config,
    )


def _forward(
    attend: Attend, ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, *_: Any, **__: Any
) -> Tensor:
    ctx.save_for_backward(q, k, v, mask)
    return attend(q, k, v, mask)


def _backward(attend: Attend, ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    """It runs the forward again, as diffusers' native backend does."""
    *tensors, mask = ctx.saved_tensors
    q, k, v = (x.detach().requires_grad_() for x in tensors)
    with torch.enable_grad():
        return torch.autograd.grad(attend(q, k, v, mask), (q, k, v), grad)
