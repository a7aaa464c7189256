"""The op that autograd and compilers see: either forward, and always our backward."""

import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from ._call import call as call_op
from ._call import refuse_derivative
from ._choice import Call, against_backend, against_forward, backend_for, usual_backend
from ._ops import add_op_namespace_prefix, ops
from ._private import sdpa
from ._sdpa import empty_like, empty_lse, laid_out_like, with_lse
from ._trial import Outcome, outcome_for


def decide(call: Call, even_if_slower: bool) -> Outcome:
    reason = against_forward(call, even_if_slower) or against_backend(backend_for(call))
    return Outcome(reason) if reason else outcome_for(call)


def scale_of(call: Call) -> float:
    return 1 / math.sqrt(call.q.shape[3]) if call.scale is None else float(call.scale)


def torch_forward(call: Call) -> Tensor:
    q, k, v, mask, seen, scale = call
    if mask is not None and seen is not None:
        mask = mask & seen[:, None, :, None]
    out: Tensor = sdpa(q, k, v, mask, scale=scale)
    return out


def our_forward(call: Call, hidden: float, portable: bool = False) -> tuple[Tensor, Tensor]:
    options = scale_of(call), portable, hidden
    out, lse = call_op(ops.attention_forward.default, _expanded(call), *options)
    return out, lse


def _expanded(call: Call) -> tuple[Tensor | None, ...]:
    q, k, v, mask, seen, _ = call
    return q, k, v, None if mask is None else mask.expand(*q.shape[:3], k.shape[2]), seen


def _attention(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, (portable, even_if_slower, traced_backend) = Call(*arguments[:6]), arguments[6:]
    with torch.no_grad(), torch.autocast("cuda", enabled=False), _as_traced(call, traced_backend):
        outcome = decide(call, even_if_slower)
        if not outcome.against:
            return our_forward(call, outcome.hidden)
        if call.mask is None:
            out, lse = with_lse(call.q, call.k, call.v, scale_of(call))
        else:
            out, lse = torch_forward(call), None
        if lse is None:
            lse = _lse(call, out, portable)
        return laid_out_like(call.q, out), lse


def _as_traced(call: Call, backend: int | None) -> AbstractContextManager[object]:
    """A compiled graph keeps the backend that torch's settings gave it when it was traced."""
    if backend is None or backend == usual_backend(call.q.device):
        return nullcontext()
    return sdpa_kernel([SDPBackend(backend), SDPBackend.MATH], set_priority=True)


def _lse(call: Call, out: Tensor, portable: bool) -> Tensor:
    """Of a row that sees no key, torch returns zeros or attention to them all, by its backend."""
    lse = our_forward(call, call.hidden, portable)[1]
    return lse.masked_fill_((lse < -60000) & ~out.any(dim=3), -math.inf)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*output, *inputs[:5])
    ctx.scale, ctx.portable = inputs[5:7]


def _save_and_mark(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    _save(ctx, inputs, output)
    ctx.mark_non_differentiable(output[1])


def _gradients(ctx: Any, grad: Tensor, _: Tensor | None) -> tuple[Tensor | None, ...]:
    out, lse, q, k, v, mask, seen = ctx.saved_tensors
    call = Call(q, k, v, mask, seen, ctx.scale)
    # If False added -inf in the forward, the log-sum-exp makes `hidden` come to the same.
    options = ctx.scale, ctx.portable, call.hidden
    grads = call_op(ops.attention_backward.default, (grad, out, lse, *_expanded(call)), *options)
    return *grads, *[None] * 6


def with_gradient(call: Call, hidden: float, portable: bool) -> Tensor:
    """For an eager call that is known to get our forward. It spares the host the op's dispatch."""
    out: Tensor = _Attention.apply(*call.tensors, scale_of(call), portable, hidden)
    return out


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        results = our_forward(Call(*arguments[:6]), arguments[7])
        _save(ctx, arguments, results)
        return results[0]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _gradients(ctx, grad, None)[:8]


def _empty_results(q: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return empty_like(q), empty_lse(q)


def _empty_gradients(grad: Tensor, out: Tensor, lse: Tensor, *call: Any) -> tuple[Tensor, ...]:
    return tuple(map(empty_like, call[:3]))


def register() -> None:
    torch.library.impl(add_op_namespace_prefix("attention"), "cuda", _attention)
    torch.library.register_fake(ops.attention.default, _empty_results)
    torch.library.register_fake(ops.attention_forward.default, _empty_results)
    torch.library.register_fake(ops.attention_backward.default, _empty_gradients)
    torch.library.register_autograd(ops.attention.default, _gradients, setup_context=_save_and_mark)
    refuse_derivative(ops.attention_backward.default)
