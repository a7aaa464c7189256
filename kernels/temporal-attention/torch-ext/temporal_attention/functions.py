"""The public functions."""

import math
import warnings
from collections.abc import Sequence
from numbers import Real

import torch
from torch import Tensor

from ._arguments import Call, Span, block_range, checked, refuse_gradient, unbiased_rows
from ._layout import BLOCK, blocks_in
from ._ops import ops
from ._sdpa import sdpa
from ._stock import aligned
from .policy import TemporalPolicy


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy | None = None,
    *,
    mask: Tensor | None = None,
    scale: float | None = None,
    portable: bool = False,
) -> Tensor:
    """Returns `softmax(scale * q @ k.mT + bias) @ v`. Its gradients repeat bit for bit.

    With no policy and no mask, the forward is the kernel that `scaled_dot_product_attention` picks,
    and has its bytes and strides. On a short sequence, those bytes may depend on the number of
    heads and on the batch.

    Args:
        q: (B, heads, N, 128) in bfloat16 or float16, with any strides. So are `k` and `v`.
        policy: The bias, if any.
        mask: (B, heads, 1, N), of which the first two may be 1. A boolean one hides the keys where
            it is False, and a floating-point one is added to the logits.
        scale: 1 / sqrt(128) by default.
        portable: On Hopper, run the kernels that other GPUs do.
    """
    return checked("attention", (q, k, v), policy, scale, portable, mask).exact()[0]


def int8_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy | None = None,
    *,
    mask: Tensor | None = None,
    scale: float | None = None,
    fast: bool = False,
    portable: bool = False,
) -> Tensor:
    """Approximates `attention`, with q and k in 8 bits. For inference only.

    With no policy, `k` and `v` may have another length than `q`. A head that 8 bits would spoil,
    such as one with a row far larger than the others, runs exact.

    Args:
        fast: Put the weights and `v` in 8 bits too. That is faster, and has about twice the error.
    """
    refuse_gradient("int8_attention", (q, k, v))
    call = checked("int8_attention", (q, k, v), policy, scale, portable, mask, any_keys=True)
    if not isinstance(fast, bool):
        raise ValueError(f"int8_attention: fast is {fast!r}; expected True or False")
    out: Tensor = call.run(ops.int8_attention.default, fast)
    return out


def sol_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy | None = None,
    *,
    scale: float | None = None,
    tau: float = 1.3,
    sink_keys: Span | None = None,
    sink_queries: Span | None = None,
    exact_rows: Sequence[Span] = (),
    exact: bool = False,
    return_mask: bool = False,
    portable: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """Approximates `attention` sparsely, after NVIDIA's Sol-Attn. For inference only.

    A block of 64 queries attends exactly to some blocks of 64 keys, and to the means of the rest.
    Exact are its neighbours, the sinks, and the blocks whose mean logit stands out. With a policy,
    the key blocks before the target are sinks.

    Args:
        tau: The standard deviations by which a block must stand out. Less is slower and closer.
        sink_keys: A range of key blocks, or its (start, stop), that is exact for every query.
        sink_queries: Likewise, query blocks for which every key is exact.
        exact_rows: Ranges of rows, such as text and audio, that are exact as queries and as keys.
            With a policy they lie before the target.
        exact: Make every block exact.
        return_mask: Also return (B, heads, query blocks, key blocks), True where exact.
    """
    refuse_gradient("sol_attention", (q, k, v))
    call = checked("sol_attention", (q, k, v), policy, scale, portable)
    if not isinstance(tau, Real) or not -math.inf < tau < math.inf:
        raise ValueError(f"sol_attention: tau is {tau!r}; expected a finite number")
    rows = q.shape[2]
    keys = block_range("sink_keys", sink_keys, rows)
    queries = block_range("sink_queries", sink_queries, rows)
    spans = unbiased_rows(exact_rows, policy, rows)
    if exact:
        keys = [0, blocks_in(rows)]
    elif spans and policy is None:  # With a policy they are among its sinks.
        keys = _covering(keys, spans)
    out: Tensor
    out, mask = call.run(ops.sol_attention.default, float(tau), keys, queries, return_mask)
    if spans and out.numel():
        _attend_densely(call, spans, out)
    return (out, mask) if return_mask else out


def _covering(sinks: list[int], spans: Sequence[slice]) -> list[int]:
    """Returns the one range of key blocks that has the sinks and all the rows."""
    start = min([span.start for span in spans]) // BLOCK
    stop = blocks_in(max([span.stop for span in spans]))
    if sinks[0] == sinks[1]:
        return [start, stop]
    if not torch.compiler.is_compiling() and (stop < sinks[0] or sinks[1] < start):
        warnings.warn(
            "sol_attention: sink_keys lies apart from exact_rows, so all the keys between them are "
            "exact too, which is slower; pass exact_rows=[] or no sink_keys",
            stacklevel=3,
        )
    return [min(start, sinks[0]), max(stop, sinks[1])]


def _attend_densely(call: Call, spans: Sequence[slice], out: Tensor) -> None:
    """Overwrites those rows with torch's. One range of sinks would take in all that is between."""
    queries = torch.cat([call.q[:, :, span] for span in spans], dim=2)
    dense = sdpa(aligned(queries), aligned(call.k), aligned(call.v), scale=call.scale)
    parts = dense.split([span.stop - span.start for span in spans], dim=2)
    for span, part in zip(spans, parts, strict=True):
        out[:, :, span] = part
