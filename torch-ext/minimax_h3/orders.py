"""How the choice of attention for one forward reaches the blocks: inside their rotary tables.

Those are an argument of every block. So a checkpointed block that runs again in the backward gets
the choice of its own forward, whatever the model has been called or patched with since.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._steps.interface import Wrapper, parallel_config
from ._steps.requested import RequestedAttention

_forward = threading.local()  # From the model's forward to that of its rotary embedding.


@dataclass
class Rotary:
    """Tables with tickets. To stock code they are (cos, sin). FSDP2 casts a dataclass too."""

    cos: Tensor
    sin: Tensor
    tickets: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.cos, self.sin))

    def __getitem__(self, index: int) -> Tensor:
        return (self.cos, self.sin)[index]

    def to(self, *args: Any, **kwargs: Any) -> "Rotary":
        """Moves the tables, for offloading hooks. The tickets stay on the CPU."""
        return Rotary(self.cos.to(*args, **kwargs), self.sin.to(*args, **kwargs), self.tickets)


Tables = tuple[Tensor, ...] | Rotary


def given_to_rope(
    model: Any,
    tickets: Tensor,
    forward: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
) -> Any:
    """Runs the model's forward, whose rotary embedding then adds the tickets to its tables."""
    is_divided = getattr(parallel_config(model), "context_parallel_config", None) is not None
    _forward.orders = tickets, is_divided
    try:
        return forward(*args, **kwargs)
    finally:
        _forward.orders = None


class WithTickets(Wrapper):
    """Wraps the forward of the model's rotary embedding."""

    def __call__(
        self, module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Tables:
        cos, sin = forward(*args, **kwargs)
        orders = getattr(_forward, "orders", None)
        if orders is None:
            return cos, sin
        tickets, is_divided = orders
        # The hook that divides the tables among ranks takes only a tuple.
        return (cos, sin, tickets) if is_divided else Rotary(cos, sin, tickets)


@dataclass(frozen=True)
class Directed:
    """The attention of a block that was patched together with its model.

    Attributes:
        fixed: What runs if no ticket came with the tables, unless it `needs_layout`.
        plain: What stands in for the ticket of exact attention with no bias, whose number is
            `plain_ticket`. It has the same bytes, and is faster.
    """

    fixed: RequestedAttention
    run_ticket: Callable[..., Tensor]
    needs_layout: bool
    plain: RequestedAttention | None
    plain_ticket: int

    @property
    def head_sizes(self) -> tuple[int, ...]:
        return self.fixed.head_sizes

    def why_not(self, v: Tensor, mask: Tensor | None) -> str | None:
        return self.fixed.why_not(v, mask)

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        *,
        seen: Tensor | None = None,
        scale: float | None = None,
        context: Tables | None = None,
    ) -> Tensor:
        found = [context.tickets] if isinstance(context, Rotary) else (context or ())[2:]
        if len(found):
            ticket = found[0][1:] if self.fixed.kind == "exact" else found[0][:1]
            if (
                not torch.compiler.is_compiling()
                and self.plain
                and int(ticket) == self.plain_ticket
            ):
                return self.plain(q, k, v, mask)
            return self.run_ticket(q, k, v, ticket, mask)
        if self.needs_layout:
            raise RuntimeError(
                "temporal_bias reads its layout in the model's forward, which did not make this "
                "call; call the whole model, or patch with policy="
            )
        return self.fixed(q, k, v, mask, seen=seen, scale=scale)
