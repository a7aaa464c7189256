"""How the choice of attention for one forward reaches the blocks: inside their rotary tables.

Those are an argument of every block. So a checkpointed block that runs again in the backward gets
the choice of its own forward, whatever the model has been called or patched with since.
"""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._family.attention import Attention
from ._family.diffusers_private import is_divided

_forward = threading.local()  # From the model's forward to that of its rotary embedding.


@dataclass
class Rotary:
    """To stock code it is the pair (cos, sin). FSDP2 casts a dataclass as it does a tuple."""

    cos: Tensor
    sin: Tensor
    tickets: Tensor

    def __iter__(self) -> Iterator[Tensor]:
        return iter((self.cos, self.sin))

    def __getitem__(self, index: int) -> Tensor:
        return (self.cos, self.sin)[index]

    def to(self, *args: Any, **kwargs: Any) -> "Rotary":
        """Offloading hooks call it. The tickets stay on the CPU."""
        return Rotary(self.cos.to(*args, **kwargs), self.sin.to(*args, **kwargs), self.tickets)


Tables = tuple[Tensor, ...] | Rotary


def directed(plan: Any, tables: Tables | None) -> Callable[..., Any] | None:
    """The attention that came with these tables, if one did."""
    if not isinstance(plan.attention, Directed) or tables is None:
        return None
    tickets = [tables.tickets] if isinstance(tables, Rotary) else tables[2:]
    return partial(plan.attention.by_ticket, tickets[0]) if len(tickets) else None


def given_to_rope(
    tickets: Tensor, forward: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    _forward.tickets = tickets
    try:
        return forward(*args, **kwargs)
    finally:
        _forward.tickets = None


def with_tickets(model: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Tables:
    """Surrounds the forward of the model's rotary embedding."""
    cos, sin = forward(*args, **kwargs)
    tickets = getattr(_forward, "tickets", None)
    if tickets is None:
        return cos, sin
    # The hook that divides the tables among ranks takes only a tuple.
    return (cos, sin, tickets) if is_divided(model) else Rotary(cos, sin, tickets)


@dataclass(frozen=True)
class Directed(Attention):
    """The attention of a block that was patched together with its model.

    Attributes:
        curve: The options of a bias that follows each call, if there is one.
        plain: What stands in for the ticket of exact attention with no bias, whose number is
            `plain_ticket`. It has the same bytes, and is faster.
    """

    run_ticket: Callable[..., Tensor]
    curve: Mapping[str, Any] | None
    plain: Attention | None
    plain_ticket: int

    def by_ticket(
        self, tickets: Tensor, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seen: None
    ) -> Any:
        ticket = tickets[1:] if self.kind == "exact" else tickets[:1]
        if not torch.compiler.is_compiling() and self.plain and int(ticket) == self.plain_ticket:
            return self.plain(q, k, v, mask)
        return self.run_ticket(q, k, v, ticket, mask)

    def __call__(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, **more: Any) -> Any:
        if self.curve is not None:
            raise RuntimeError(
                "temporal_bias reads its layout in the model's forward, which did not make this "
                "call; call the whole model, or patch with policy="
            )
        return super().__call__(q, k, v, mask, **more)
