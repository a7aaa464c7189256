"""A function, a policy and options as one tensor, so that compiled code takes them as data.

torch.compile would take a policy's numbers as constants, and compile again for each prompt length.
A ticket is the key of an entry in a table. It stays on the CPU, so reading it waits for no GPU. It
is a hash of that entry, so that two runs of one call have the same bytes in it too.
"""

import copy
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._arguments import Call, checked, no_gradient
from ._ops import add_op_namespace_prefix, ops
from ._sdpa import (
    autocast,
    empty_gradients,
    empty_like,
    empty_lse,
    gradients_by,
    laid_out_like,
    save_for_backward,
)
from .functions import attention, int8_attention, sol_attention
from .policy import TemporalPolicy

_UNCAPTURED = (torch.Tag.cudagraph_unsafe,)  # A CUDA graph would replay its first ticket for good.


@dataclass(frozen=True)
class _Entry:
    function: Callable[..., Any]
    policy: TemporalPolicy | None
    options: Mapping[str, Any]

    def run(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Tensor:
        if mask is not None and self.function is sol_attention:
            raise ValueError("run_ticket: got a mask; sol_attention takes none")
        masked = {} if mask is None else {"mask": mask}
        out: Tensor = self.function(q, k, v, self.policy, **self.options, **masked)
        return out

    def exact_call(self, q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None) -> Call:
        scale, portable = self.options.get("scale"), self.options.get("portable", False)
        return checked("attention", (q, k, v), self.policy, scale, portable, mask)


_entries: dict[int, _Entry] = {}


def ticket_for(
    function: Callable[..., Any], policy: TemporalPolicy | None = None, **options: Any
) -> Tensor:
    """Makes a ticket for `function(q, k, v, policy, **options)`, good while this process lives."""
    if function not in (attention, int8_attention, sol_attention) or options.get("return_mask"):
        raise ValueError(
            f"ticket_for: got {function!r}; expected one of this kernel's three attention "
            "functions, without return_mask"
        )
    if "mask" in options:
        raise ValueError("ticket_for: got a mask; give it to run_ticket")
    text = repr((function.__name__, policy, sorted(options.items())))
    number = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "big", signed=True)
    # Equal requests share an entry, so it must not follow a list that one of them changes.
    _entries.setdefault(number, _Entry(function, policy, copy.deepcopy(options)))
    return torch.tensor([number], device="cpu")


def run_ticket(
    q: Tensor, k: Tensor, v: Tensor, ticket: Tensor, mask: Tensor | None = None
) -> Tensor:
    """Makes the call that the ticket stands for."""
    if not torch.compiler.is_compiling():
        return _entry(ticket).run(q, k, v, mask)
    out: Tensor = _forward(*autocast(q, k, v), ticket, mask)[0]
    return out


def _entry(ticket: Tensor) -> _Entry:
    if ticket.shape != (1,) or int(ticket) not in _entries:
        raise ValueError(f"run_ticket: ticket is {ticket!r}; expected one from ticket_for")
    return _entries[int(ticket)]


@torch.library.custom_op(add_op_namespace_prefix("by_ticket"), mutates_args=(), tags=_UNCAPTURED)
def _forward(
    q: Tensor, k: Tensor, v: Tensor, ticket: Tensor, mask: Tensor | None
) -> tuple[Tensor, Tensor]:
    entry = _entry(ticket)
    if entry.function is attention:
        out, lse = entry.exact_call(q, k, v, mask).exact()
        return laid_out_like(q, out), lse
    return entry.run(q, k, v, mask), empty_lse(q).zero_()


@torch.library.custom_op(
    add_op_namespace_prefix("by_ticket_backward"), mutates_args=(), tags=_UNCAPTURED
)
def _backward(
    grad: Tensor,
    out: Tensor,
    lse: Tensor,
    q: Tensor,
    k: Tensor,
    v: Tensor,
    ticket: Tensor,
    mask: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    entry = _entry(ticket)
    if entry.function is not attention:
        raise no_gradient(entry.function.__name__)
    given = entry.exact_call(q, k, v, mask)
    of_q, of_k, of_v = given.run(ops.attention_backward.default, first=(grad, out, lse))
    return of_q, of_k, of_v


def register() -> None:
    _forward.register_fake(lambda q, *_: (empty_like(q), empty_lse(q)))
    _backward.register_fake(empty_gradients)
    gradients = gradients_by(lambda tensors: _backward(*tensors))
    _forward.register_autograd(gradients, setup_context=save_for_backward)
