"""The ops on the CPU, in plain torch: float32, one head and a strip of its queries at a time.

Logits are in base 2, as on the GPU. The .cuh files give the mathematics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from ._layout import BLOCK, HEAD_SIZE, blocks_in, empty_mask
from ._ops import add_op_namespace_prefix
from ._sdpa import empty_like, empty_lse

_LOG2E = math.log2(math.e)
_SCALED_KEYS = 128
_STRIP = 4 * BLOCK


@dataclass(frozen=True)
class _Logits:
    table: Tensor | None
    layout: list[int]
    scale: float

    def of(self, q: Tensor, k: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """Each strip's rows, and their logits for all keys."""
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
            yield rows, logits


def _positions(*ends: int) -> Tensor:
    return torch.arange(*ends, device="cpu")


def _heads(*tensors: Tensor) -> Iterator[tuple[tuple[int, ...], list[Tensor]]]:
    """Each head's index and values. A head is copied, so its layout cannot change a sum's order."""
    if tensors[0].numel():
        for at in product(*map(range, tensors[0].shape[:2])):
            yield at, [x[at].to(torch.float32, copy=True).contiguous() for x in tensors]


def _attend(logits: _Logits, q: Tensor, k: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
    out, lse = torch.empty_like(v), v.new_empty(len(q))
    for rows, x in logits.of(q, k):
        top = x.amax(1, keepdim=True)
        weights = x.sub_(top).exp2_()
        total = weights.sum(1, keepdim=True)
        out[rows], lse[rows] = weights @ v / total, (top + total.log2())[:, 0] / _LOG2E
    return out, lse


def _attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    out, lse = empty_like(q), empty_lse(q)
    for at, head in _heads(q, k, v):
        out[at], lse[at] = _attend(_Logits(*options[:3]), *head)
    return out, lse


def _backward(grad: Tensor, out: Tensor, lse: Tensor, *call: Any) -> tuple[Tensor, ...]:
    logits, grads = _Logits(*call[3:6]), tuple(map(empty_like, call[:3]))
    for at, (g, o, q, k, v) in _heads(grad, out, *call[:3]):
        of_q, of_k, of_v = map(torch.zeros_like, (q, k, v))
        for rows, x in logits.of(q, k):
            p = x.sub_(lse[at][rows, None] * _LOG2E).exp2_()
            d = (g[rows] @ v.T).sub_((g[rows] * o[rows]).sum(1, keepdim=True)).mul_(p)
            of_q[rows] = d @ k
            of_k += d.T @ q[rows]
            of_v += p.T @ g[rows]
        grads[0][at], grads[1][at], grads[2][at] = of_q * logits.scale, of_k * logits.scale, of_v
    return grads


def _rotated(x: Tensor) -> Tensor:
    channel = _positions(HEAD_SIZE)
    both = channel & channel >> 3
    x = x.where((both ^ both >> 1 ^ both >> 2) & 1 == 0, -x)
    for distance in (1, 2, 4, 8, 16, 32, 64):
        a, b = x.unflatten(1, (-1, 2, distance)).unbind(2)
        x = torch.stack([a + b, a - b], dim=2).flatten(1)
    return x / math.sqrt(HEAD_SIZE)


def _in_groups(x: Tensor, rows: int) -> Tensor:
    """Zeros fill the last."""
    return pad(x, (0, 0, 0, -len(x) % rows)).reshape(-1, rows, x.shape[1])


def _quantised(x: Tensor, rows_per_scale: int) -> Tensor:
    """The values that the int8s and their scales stand for."""
    groups = _in_groups(_rotated(x), rows_per_scale)
    step = groups.abs().amax((1, 2), keepdim=True).clamp(min=1e-30) / 127
    return ((groups / step).round() * step).flatten(0, 1)[: len(x)]


def _int8_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> Tensor:
    out = empty_like(q)
    for at, (queries, keys, values) in _heads(q, k, v):
        rounded = _quantised(queries, 1), _quantised(keys - keys.mean(0), _SCALED_KEYS)
        out[at] = _attend(_Logits(*options[:3]), *rounded, values)[0]
    return out


def _block_sums(x: Tensor) -> Tensor:
    return _in_groups(x, BLOCK).sum(1)


def _sol_attention(q: Tensor, k: Tensor, v: Tensor, *options: Any) -> tuple[Tensor, Tensor]:
    logits, (tau, sink_keys, sink_queries, with_mask) = _Logits(*options[:3]), options[4:]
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


def register() -> None:
    for name, function in (
        ("attention", _attention),
        ("int8_attention", _int8_attention),
        ("sol_attention", _sol_attention),
        ("attention_backward", _backward),
    ):
        in_float32 = torch.autocast("cpu", enabled=False)(function)
        torch.library.impl(add_op_namespace_prefix(name), "cpu", in_float32)
