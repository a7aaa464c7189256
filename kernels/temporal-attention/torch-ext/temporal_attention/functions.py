"""The public functions."""

import math
from numbers import Real

from torch import Tensor

from ._arguments import Blocks, block_range, checked, refuse_gradient
from ._layout import blocks_in
from ._ops import ops
from .policy import TemporalPolicy


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy | None = None,
    *,
    scale: float | None = None,
    portable: bool = False,
) -> Tensor:
    """Returns `softmax(scale * q @ k.mT + bias) @ v`. Its gradients repeat bit for bit.

    With no policy the forward is the kernel that `scaled_dot_product_attention` picks, and has its
    bytes, if rows are contiguous and aligned to 16 bytes. On a short sequence, that kernel's bytes
    may depend on the number of heads and on the batch.

    Args:
        q: (B, heads, N, 128) in bfloat16 or float16, with any strides. So are `k` and `v`.
        policy: The bias, if any.
        scale: 1 / sqrt(128) by default.
        portable: On Hopper, run the kernels that other GPUs do.
    """
    op = ops.stock_attention if policy is None else ops.attention
    out: Tensor = checked("attention", (q, k, v), policy, scale, portable).run(op.default)[0]
    return out


def int8_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy | None = None,
    *,
    scale: float | None = None,
    portable: bool = False,
) -> Tensor:
    """An approximation of `attention`, with q and k in 8 bits. For inference only."""
    refuse_gradient("int8_attention", (q, k, v))
    call = checked("int8_attention", (q, k, v), policy, scale, portable)
    out: Tensor = call.run(ops.int8_attention.default)
    return out


def sol_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    policy: TemporalPolicy | None = None,
    *,
    scale: float | None = None,
    tau: float = 1.3,
    sink_keys: Blocks = None,
    sink_queries: Blocks = None,
    exact: bool = False,
    return_mask: bool = False,
    portable: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """A sparse approximation of `attention`, after NVIDIA's Sol-Attn. For inference only.

    A block of 64 queries attends exactly to some blocks of 64 keys, and to the means of the rest.
    Exact are its neighbours, the sinks, and the blocks whose mean logit stands out. With a policy,
    the key blocks before the target are sinks.

    Args:
        tau: The standard deviations by which a block must stand out. Less is slower and closer.
        sink_keys: A range of key blocks, or its (start, stop), that is exact for every query.
        sink_queries: Likewise, query blocks for which every key is exact.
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
    keys = [0, blocks_in(rows)] if exact else keys
    found: tuple[Tensor, Tensor]
    found = call.run(ops.sol_attention.default, float(tau), keys, queries, return_mask)
    return found if return_mask else found[0]
