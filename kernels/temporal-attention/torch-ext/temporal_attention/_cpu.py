"""The ops on the CPU, in plain torch: float32, one head and a strip of its queries at a time.

Logits are in base 2, as on the GPU. The .cuh files give the mathematics.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from . import _cpu_int8
from ._layout import BLOCK, blocks_in, empty_mask
from ._ops import add_op_namespace_prefix
from ._sdpa import empty_like, empty_lse

_LOG2E = math.log2(math.e)
_LOWEST = -65536  # Of a mask. Anything less hides its key.
_STRIP = 4 * BLOCK


@dataclass(frozen=True)
class _Logits:
    table: Tensor | None
    mask: Tensor | None
    layout: list[int]
    scale: float

    @classmethod
    def of_head(cls, at: tuple[int, ...], options: Sequence[Any]) -> "_Logits":
        table, mask, layout, scale = options[:4]
        if mask is not None:
            mask = mask[at] * _LOG2E
            mask = mask.masked_fill(mask < _LOWEST, -math.inf)
        return cls(table, mask, layout, scale)

    def of(self, q: Tensor, k: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Yields each strip's rows, and their logits for all keys."""
        for first in range(0, len(q), _STRIP):
            rows = slice(first, min(first + _STRIP, len(q)))
            logits = (q[rows] @ k.T).mul_(self.scale * _LOG2E)
            if self.table is not None:
                source, source_rows, target, target_rows = self.layout
                targets, sources = (size - 1 for size in self.table.shape)
                frame = (_positions(rows.start, rows.stop) - target) // target_rows
                bias = self.table[frame.clamp(-1, targets), :sources]  # -1 too is the row of zeros.
                keys = logits[:, source : source + sources * source_rows]
                keys.unflatten(1, (sources, source_rows)).add_(bias[..., None])
            yield rows, logits if self.mask is None else logits.add_(self.mask)


def _positions(*ends: int) -> Tensor:
    return torch.arange(*ends, device="cpu")


def _heads(*tensors: Tensor) -> Iterator[tuple[tuple[int, ...], list[Tensor]]]:
    """Yields each head's index, and copies of its values so that no layout changes a sum."""
    if tensors[0].numel():
        for at in product(*map(range, tensors[0].shape[:2])):
            yield at, [x[at].to(torch.float32, copy=True).contiguous() for x in tensors]


def _attend(logits: _Logits, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = torch.empty_like(q), v.new_empty(len(q))
    for rows, x in logits.of(q, k):
        top = x.amax(1, keepdim=True).clamp_(min=torch.finfo(x.dtype).min)
        weights = x.sub_(top).exp2_()
        total = weights.sum(1, keepdim=True)
        out[rows] = weights @ v / total.clamp(min=1)  # It is 0 for a row that sees no key.
        lse[rows] = (top + total.log2())[:, 0] / _LOG2E
    return out, lse


def _attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    out, lse = empty_like(q), empty_lse(q)
    for at, head in _heads(q, k, v):
        out[at], lse[at] = _attend(_Logits.of_head(at, options), *head)
    return out, lse


def _backward(grad: Tensor, out: Tensor, lse: Tensor, *call: Any) -> tuple[Tensor, ...]:
    grads, lse = tuple(map(empty_like, call[:3])), lse.masked_fill(lse == -math.inf, math.inf)
    for at, (g, o, q, k, v) in _heads(grad, out, *call[:3]):
        logits = _Logits.of_head(at, call[3:])
        of_q, of_k, of_v = map(torch.zeros_like, (q, k, v))
        for rows, x in logits.of(q, k):
            p = x.sub_(lse[at][rows, None] * _LOG2E).exp2_()
            d = (g[rows] @ v.T).sub_((g[rows] * o[rows]).sum(1, keepdim=True)).mul_(p)
            of_q[rows] = d @ k
            of_k += d.T @ q[rows]
            of_v += p.T @ g[rows]
        grads[0][at], grads[1][at], grads[2][at] = of_q * logits.scale, of_k * logits.scale, of_v
    return grads


def _int8_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    out, fast = empty_like(q), options[-1]
    for at, (queries, keys, values) in _heads(q, k, v):
        logits = _Logits.of_head(at, options)
        seen = (
            torch.ones_like(keys[:, 0]).bool() if logits.mask is None else ~logits.mask.isneginf()
        )
        rounded = _cpu_int8.queries_and_keys(queries, keys, seen, logits.scale)
        in_steps = _cpu_int8.Values.of(values, seen) if fast and rounded else None
        if rounded is None or (fast and in_steps is None):
            out[at] = _attend(logits, queries, keys, values)[0]
        elif in_steps is None:
            out[at] = _attend(logits, *rounded, values)[0]
        else:
            out[at] = torch.cat([in_steps.weighted(x) for _, x in logits.of(*rounded)])
    return out


def _block_sums(x: Tensor) -> Tensor:
    return pad(x, (0, 0, 0, -len(x) % BLOCK)).reshape(-1, BLOCK, x.shape[1]).sum(1)


def _sol_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    logits, (tau, sink_keys, sink_queries, with_mask) = _Logits(*options[:4]), options[5:]
    out, mask, length = empty_like(q), empty_mask(q, with_mask), q.shape[2]
    block, block_of = _positions(blocks_in(length)), _positions(length) // BLOCK
    sizes = (length - block * BLOCK).clamp(max=BLOCK).float()
    always = (block[:, None] - block).abs() <= 1
    always[slice(*sink_queries)] = True
    always[:, slice(*sink_keys)] = True
    always[:, : blocks_in(logits.layout[2]) if logits.layout else 0] = True

    for at, (queries, keys, values) in _heads(q, k, v):
        q_means = _block_sums(queries) / sizes[:, None] * (logits.scale * _LOG2E)
        k_means, v_sums = _block_sums(keys) / sizes[:, None], _block_sums(values)
        mean = k_means.mean(0)
        z = q_means @ (k_means - mean).T
        spread = q_means.square() @ (k_means - mean).square().mean(0)
        exact = always | (z > tau * (spread[:, None] + 1e-6).sqrt())
        z.masked_fill_(exact, -math.inf)
        for rows, x in logits.of(queries, keys - mean):
            x.masked_fill_(~exact[block_of[rows]][:, block_of], -math.inf)
            rest = z[block_of[rows]]
            top = torch.maximum(x.amax(1), rest.amax(1))[:, None]
            x, rest = x.sub_(top).exp2_(), rest.sub_(top).exp2_()
            out[at][rows] = (x @ values + rest @ v_sums) / (x.sum(1) + rest @ sizes)[:, None]
        if with_mask:
            mask[at] = exact
    return out, mask


def _in_float32(function: Callable[..., Any], *arguments: Any) -> Any:
    with torch.autocast("cpu", enabled=False):  # As a decorator, threads would share its state.
        return function(*arguments)


def register() -> None:
    for name, function in (
        ("attention", _attention),
        ("int8_attention", _int8_attention),
        ("sol_attention", _sol_attention),
        ("attention_backward", _backward),
    ):
        torch.library.impl(add_op_namespace_prefix(name), "cpu", partial(_in_float32, function))
