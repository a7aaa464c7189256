"""Either forward with our backward: a Function for eager calls, and an op for compiled ones."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ._call import call as call_op
from ._call import refuse_derivative
from ._choice import Call, backend_for
from ._ops import add_op_namespace_prefix, ops
from ._sdpa import (
    HIDDEN,
    empty_gradients,
    empty_like,
    empty_lse,
    gradients_by,
    laid_out_like,
    run_backend,
    save_for_backward,
    sdpa,
    usual_backend,
)
from ._stock import whole_mask
from ._trial import Recipe, decide


def our_forward(call: Call, recipe: Recipe, portable: bool = False) -> tuple[Tensor, Tensor]:
    """Returns the output, and each row's log-sum-exp."""
    q, k, v, mask, seen, scale, is_causal, _ = call
    if mask is not None:
        mask = mask.expand(*q.shape[:3], k.shape[2])
    scale = 1 / math.sqrt(q.shape[3]) if scale is None else float(scale)
    options = scale, is_causal, portable, *recipe
    out, lse = call_op(ops.attention_forward.default, (q, k, v, mask, seen), *options)
    return out, lse


def with_our_backward(call: Call, portable: bool, outcome: Recipe | str) -> Tensor:
    """Runs an eager call whose forward is decided. It spares the host an op's dispatch."""
    out: Tensor = _Attention.apply(*call[:5], _scale_of(call), call.is_causal, portable, outcome)[0]
    return out


def in_graph(call: Call, portable: bool, even_if_slower: bool, backend: int) -> Tensor:
    """Calls the op, which settles the forward when the graph runs."""
    options = _scale_of(call), call.is_causal, portable, even_if_slower, backend
    out: Tensor = call_op(ops.attention.default, call[:5], *options)[0]
    return out


def _scale_of(call: Call) -> float:
    return 1 / math.sqrt(call.q.shape[3]) if call.scale is None else float(call.scale)


def _parsed(arguments: Sequence[Any]) -> tuple[Call, Sequence[Any]]:
    """Parts an op's arguments into the call and the other options."""
    q, k, *_ = arguments
    return Call._make((*arguments[:7], q.shape[1] != k.shape[1])), arguments[7:]


def _for_each_head(x: Tensor, q: Tensor) -> Tensor:
    """Repeats grouped keys or values, so that each head of q has its own."""
    return x if x.shape[1] == q.shape[1] else x.repeat_interleave(q.shape[1] // x.shape[1], dim=1)


def _torch_forward(call: Call, portable: bool, backend: int | None = None) -> tuple[Tensor, Tensor]:
    """Runs that backend, or the one that torch chooses. The log-sum-exp is ours if it has none."""
    q, k, v, mask = call[:4]
    if backend is None and mask is not None:
        out, lse = sdpa(q, k, v, whole_mask(call), scale=call.scale).detach(), None
    else:
        backend = backend_for(call) if backend is None else backend
        out, lse = run_backend(backend, q, k, v, whole_mask(call), _scale_of(call), call.is_causal)
    if lse is None:
        ungrouped = call._replace(k=_for_each_head(k, q), v=_for_each_head(v, q))
        lse = our_forward(ungrouped, Recipe(HIDDEN[q.dtype]), portable)[1]
        # Of a row that sees no key, torch returns zeros or attention to them all, by its backend.
        lse.masked_fill_((lse < -60000) & ~out.any(dim=3), -math.inf)
    return out, lse


def _backward(
    tensors: Sequence[Any], scale: float, is_causal: bool, portable: bool, *_: object
) -> Any:
    *results, q, k, v, mask, seen = tensors
    if mask is not None:
        mask = mask.expand(*q.shape[:3], k.shape[2])
    # If False added -inf in the forward, the log-sum-exp makes this come to the same.
    options = scale, is_causal, portable, HIDDEN[q.dtype]
    tensors = *results, q, _for_each_head(k, q), _for_each_head(v, q), mask, seen
    of_q, *others = call_op(ops.attention_backward.default, tensors, *options)
    if k.shape[1] != q.shape[1]:
        others = [each.unflatten(1, (k.shape[1], -1)).sum(dim=2) for each in others]
    return of_q, *others


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor]:
        call, (portable, outcome) = _parsed(arguments)
        is_ours = isinstance(outcome, Recipe)
        results = our_forward(call, outcome) if is_ours else _torch_forward(call, portable)
        save_for_backward(ctx, arguments, results)
        return results

    backward = staticmethod(gradients_by(_backward))


def _attention(*arguments: Any) -> tuple[Tensor, Tensor]:
    call, (portable, even_if_slower, backend) = _parsed(arguments)
    with torch.no_grad(), torch.autocast("cuda", enabled=False):
        if backend != usual_backend(*call[:4]):  # A graph keeps the one that it was traced with.
            out, lse = _torch_forward(call, portable, backend)
        else:
            if isinstance(outcome := decide(call, even_if_slower), Recipe):
                return our_forward(call, outcome)
            out, lse = _torch_forward(call, portable)
        return laid_out_like(call.q, out, backend), lse


def register() -> None:
    fake = torch.library.register_fake
    torch.library.impl(add_op_namespace_prefix("attention"), "cuda", _attention)
    fake(ops.attention.default, lambda q, *others: (empty_like(q, others[-1]), empty_lse(q)))
    fake(ops.attention_forward.default, lambda q, *_: (empty_like(q), empty_lse(q)))
    fake(ops.attention_backward.default, empty_gradients)
    torch.library.register_autograd(
        ops.attention.default, gradients_by(_backward), setup_context=save_for_backward
    )
    refuse_derivative(ops.attention_backward.default)
