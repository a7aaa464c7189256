"""The public functions."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from ._choice import Call, backend_for, backend_to_equal, why_not_kernels
from ._op import in_graph, our_forward, with_our_backward
from ._sdpa import CUDNN, MATH, autocast, usual_backend
from ._stock import stock_attention
from ._torch import in_forward_mode
from ._trial import Recipe, decide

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
    """Computes torch's function of this name, with its bytes and strides.

    The forward is ours where that is faster. The backward is ours, and repeats bit for bit, for
    every call that our kernels can serve. `explain` tells which a call gets.
    """
    call = _call(query, key, value, attn_mask, None, scale, is_causal, enable_gqa)
    if _why_not_options(dropout_p) or why_not_kernels(call):
        return stock_attention(call, dropout_p)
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
    """Says what `scaled_dot_product_attention` would run for these arguments, here and now."""
    call = _call(query, key, value, attn_mask, None, scale, is_causal, enable_gqa)
    if reason := _why_not_options(dropout_p) or why_not_kernels(call):
        return Choice("torch", "torch", reason)
    if backend_for(call) == MATH:
        return Choice("torch", "torch", "torch chooses its MATH backend, whose gradients repeat")
    if isinstance(outcome := decide(call, even_if_slower=False), str):
        return Choice("torch", "samebits", outcome)
    return Choice("samebits", "samebits", None)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    *,
    seen: Tensor | None = None,
    scale: float | None = None,
    is_causal: bool = False,
    enable_gqa: bool = False,
    repeatable: bool = False,
    even_if_slower: bool = False,
    portable: bool = False,
) -> Tensor:
    """Computes torch's attention of q, k, v and the mask, with a say in the kernels.

    Args:
        seen: (B, N) booleans, in place of the mask `seen[:, None, None] & seen[:, None, :, None]`.
            Our kernels never build that.
        repeatable: Take our backward after torch's forward too, and on a GPU raise ValueError if
            our kernels cannot serve the call. Otherwise each forward has its own backward.
        even_if_slower: Take our forward wherever it has torch's bytes.
        portable: On Hopper, take the backward that other GPUs do.
    """
    call = _call(q, k, v, mask, seen, scale, is_causal, enable_gqa)
    if reason := why_not_kernels(call):
        if repeatable and q.is_cuda:
            raise ValueError(f"attention cannot be repeatable: {reason}")
        return stock_attention(call)
    return _run(call, repeatable, even_if_slower, portable)


def _run(
    call: Call, repeatable: bool, even_if_slower: bool = False, portable: bool = False
) -> Tensor:
    q, k, v, mask = call[:4]
    has_grad = torch.is_grad_enabled() and (q.requires_grad or k.requires_grad or v.requires_grad)
    # Our backward repeats grouped keys for each head, and so loses more than the forward gains.
    may_lose = has_grad and not (repeatable or even_if_slower) and k.shape[1] != q.shape[1]
    if may_lose and usual_backend(q, k, v, mask) == CUDNN:
        return stock_attention(call)
    if torch.compiler.is_compiling():
        backend = usual_backend(q, k, v, mask)
        if repeatable and backend != MATH and (has_grad or torch.compiler.is_exporting()):
            return in_graph(call, portable, even_if_slower, backend)
        if isinstance(backend_to_equal(call, even_if_slower), str):
            return stock_attention(call)
        return in_graph(call, portable, even_if_slower, backend)
    outcome = decide(call, even_if_slower)
    if isinstance(outcome, Recipe):
        if not has_grad:
            return our_forward(call, outcome)[0]
    elif not (has_grad and repeatable) or backend_for(call) == MATH:
        return stock_attention(call)
    return with_our_backward(call, portable, outcome)


def _why_not_options(dropout_p: float) -> str | None:
    if in_forward_mode():
        return "a forward-mode derivative is being taken"
    return "it has dropout" if dropout_p else None


def _call(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, seen: Tensor | None, *options: Any
) -> Call:
    """Checks the types, and casts as autocast would on a GPU. Other devices are left to torch."""
    for name, x in (("q", q), ("k", k), ("v", v), ("the mask", mask), ("seen", seen)):
        if not isinstance(x, Tensor) and (x is not None or name in "qkv"):
            raise TypeError(f"attention: {name} is a {type(x).__name__}; expected a tensor")
    if seen is not None:
        _check_seen(seen, q, k, mask)
        mask = seen.contiguous()[:, None, None]
    if q.is_cuda and torch.is_autocast_enabled("cuda"):
        q, k, v, mask = autocast(q, k, v, mask)
    return Call(q, k, v, mask, seen, *options)


def _check_seen(seen: Tensor, q: Tensor, k: Tensor, mask: Tensor | None) -> None:
    if mask is not None:
        raise ValueError("attention: seen stands for a mask; expected only one of the two")
    if seen.dtype != torch.bool or not seen.shape == q.shape[:3:2] == k.shape[:3:2]:
        raise ValueError(
            f"attention: seen is {seen.dtype} {tuple(seen.shape)}; expected booleans (B, N), for "
            f"q of {tuple(q.shape)} and as many keys"
        )
