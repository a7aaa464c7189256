"""The public functions."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

from ._call import call as call_op
from ._choice import (
    MATH,
    Call,
    against_backend,
    against_forward,
    against_kernels,
    backend_for,
    usual_backend,
)
from ._op import decide, our_forward, scale_of, torch_forward, with_gradient
from ._ops import ops
from ._private import sdpa
from ._sdpa import autocast
from ._torch import in_forward_mode

Author = Literal["samebits", "torch"]


class Choice(NamedTuple):
    """Whose kernels a call gets. `reason` says why, if the forward is torch's."""

    forward: Author
    backward: Author
    reason: str | None

    def __str__(self) -> str:
        if self.reason is None:
            return "samebits' forward and backward"
        backward = "backward" if self.backward == "torch" else "samebits' backward"
        return f"torch's forward and {backward}: {self.reason}"


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """torch's function of this name, with its bytes.

    The forward is ours where that is faster. The backward is ours, and repeats bit for bit, for
    every call that our kernels can serve. `explain` tells which a call gets.
    """
    call = _call(query, key, value, attn_mask, None, scale)
    if _against_options(dropout_p, is_causal) or against_kernels(call):
        return sdpa(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    return _run(call, repeatable=True)


def explain(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Choice:
    """What `scaled_dot_product_attention` would run for these arguments, here and now."""
    call = _call(query, key, value, attn_mask, None, scale)
    if reason := _against_options(dropout_p, is_causal) or against_kernels(call):
        return Choice("torch", "torch", reason)
    if backend_for(call) == MATH:
        return Choice("torch", "torch", "torch chooses its MATH backend, whose gradients repeat")
    reason = decide(call, even_if_slower=False).against
    return Choice("torch" if reason else "samebits", "samebits", reason)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    seen: Tensor | None = None,
    scale: float | None = None,
    repeatable: bool = False,
    even_if_slower: bool = False,
    portable: bool = False,
) -> Tensor:
    """`scaled_dot_product_attention(q, k, v, mask, scale=scale)`, with a say in the kernels.

    Args:
        seen: (B, N) booleans, in place of the mask `seen[:, None, None] & seen[:, None, :, None]`.
            Our kernels never build that.
        repeatable: Take our backward after torch's forward too, and on a GPU raise ValueError if
            our kernels cannot serve the call. Otherwise each forward has its own backward.
        even_if_slower: Take our forward wherever it has torch's bytes.
        portable: On Hopper, take the backward that other GPUs do.
    """
    call = _call(q, k, v, mask, seen, scale)
    if reason := against_kernels(call):
        if repeatable and q.is_cuda:
            raise ValueError(f"attention cannot be repeatable: {reason}")
        return torch_forward(call)
    return _run(call, repeatable, even_if_slower, portable)


def _run(
    call: Call, repeatable: bool, even_if_slower: bool = False, portable: bool = False
) -> Tensor:
    needs_backward = torch.is_grad_enabled() and any(x.requires_grad for x in call[:3])
    needs_ours = repeatable and (needs_backward or torch.compiler.is_exporting())
    backend = None
    if torch.compiler.is_compiling():  # The op settles the rest when the graph runs.
        backend = usual_backend(call.q.device)
        against = against_forward(call, even_if_slower) or against_backend(backend)
        if backend == MATH or (against and not needs_ours):
            return torch_forward(call)
    else:
        outcome = decide(call, even_if_slower)
        if not outcome.against and not needs_backward:
            return our_forward(call, outcome.hidden)[0]
        if not outcome.against and not in_forward_mode():
            return with_gradient(call, outcome.hidden, portable)
        if outcome.against and (not needs_ours or backend_for(call) == MATH):
            return torch_forward(call)
    options = scale_of(call), portable, even_if_slower, backend
    out: Tensor = call_op(ops.attention.default, call.tensors, *options)[0]
    return out


def _against_options(dropout_p: float, is_causal: bool) -> str | None:
    if in_forward_mode():
        return "a forward-mode derivative is being taken"
    return "it has dropout or is causal" if dropout_p or is_causal else None


def _call(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seen: Tensor | None, scale: float | None
) -> Call:
    for name, x in (("q", q), ("k", k), ("v", v), ("the mask", mask), ("seen", seen)):
        if not isinstance(x, Tensor) and (x is not None or name in "qkv"):
            raise TypeError(f"attention: {name} is a {type(x).__name__}; expected a tensor")
    if seen is not None:
        _check_seen(seen, q, k, mask)
        mask = seen.contiguous()[:, None, None]
    mask = None if mask is None else autocast(mask)
    return Call(autocast(q), autocast(k), autocast(v), mask, seen, scale)


def _check_seen(seen: Tensor, q: Tensor, k: Tensor, mask: Tensor | None) -> None:
    if mask is not None:
        raise ValueError("attention: seen stands for a mask; expected only one of the two")
    if seen.dtype != torch.bool or not seen.shape == q.shape[:3:2] == k.shape[:3:2]:
        raise ValueError(
            f"attention: seen is {seen.dtype} {tuple(seen.shape)}; expected booleans (B, N), for "
            f"q of {tuple(q.shape)} and as many keys"
        )
