"""The attention that `patch` was asked for, under diffusers' Ulysses context parallelism.

The ranks trade their rows of every head for every row of some heads. Each then has the whole
sequence, so a policy's rows keep their meaning. The trade is diffusers' own, as for its backends.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..hosts.diffusers import trading_rows_for_heads

Attend = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]


def why_not_across_ranks(config: Any) -> str | None:
    if config.context_parallel_config.ring_degree > 1:
        return "ring attention divides its keys among the ranks; set only ulysses_degree"
    return None


def across_ranks(
    attend: Attend, config: Any, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None
) -> Any:
    """Attends on (B, this rank's rows, heads, head size)."""
    # Autocast may have left q and k in float32, and is off in the backward.
    tensors = q.to(v.dtype), k.to(v.dtype), v, mask
    forward, backward = partial(_forward, attend), partial(_backward, attend)
    return trading_rows_for_heads(config, forward, backward, *tensors)


def _forward(
    attend: Attend, ctx: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, *_: Any, **__: Any
) -> Tensor:
    ctx.save_for_backward(q, k, v, mask)
    return attend(q, k, v, mask)


def _backward(attend: Attend, ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    """Runs the forward again, as diffusers' native backend does."""
    *tensors, mask = ctx.saved_tensors
    q, k, v = (x.detach().requires_grad_() for x in tensors)
    with torch.enable_grad():
        return torch.autograd.grad(attend(q, k, v, mask), (q, k, v), grad)
