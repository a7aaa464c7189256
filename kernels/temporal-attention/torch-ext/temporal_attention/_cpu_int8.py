"""INT8's roundings of one head, in float32. csrc/prepare and csrc/fast.cuh give the mathematics.

A function returns None for a head that stays exact.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ._layout import HEAD_SIZE

_TILE, _SAMPLE = 128, 1024
_OUTLIER, _SHARPEST, _MOST_VALUE = 3, 5, 16
_LOG_LARGEST_WEIGHT = 7.96


def queries_and_keys(
    q: Tensor, k: Tensor, seen: Tensor, scale: float
) -> tuple[Tensor, Tensor] | None:
    """Returns what the int8s and their scales stand for, with about the products of q and k."""
    k = _centred(k, seen)[0]
    of_q, of_k = _deviation(q, torch.ones_like(q[:, 0]).bool()), _deviation(k, seen)
    q, k, usual = q * (of_k / of_q).sqrt(), k * (of_q / of_k).sqrt(), of_q @ of_k
    most = torch.cat([q, k]).square().sum(1).amax()
    if not (most <= _OUTLIER**2 * usual and scale * usual <= _SHARPEST * math.sqrt(HEAD_SIZE)):
        return None
    (queries, q_steps), (keys, k_steps) = _in_steps(_rotated(q), 1), _in_steps(_rotated(k), _TILE)
    return (queries * q_steps)[:, 0], (keys * k_steps).flatten(0, 1)[: len(k)]


class Values(NamedTuple):
    """v is about `mean + deviation * step * whole`, with a step for each tile."""

    whole: Tensor
    steps: Tensor
    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, v: Tensor, seen: Tensor) -> "Values | None":
        v, mean = _centred(v, seen)
        deviation = _deviation(v, seen)
        whole, steps = _in_steps(v / deviation, _TILE, least=1)
        fits = deviation.isfinite().all() and 127 * steps.amax() <= _MOST_VALUE
        return cls(whole.flatten(0, 1), steps[:, 0], mean, deviation) if fits else None

    def weighted(self, logits: Tensor) -> Tensor:
        """Returns the output for some queries. A weight has 8 bits below its tile's largest."""
        tiles = pad(logits, (0, -logits.shape[1] % _TILE), value=-math.inf).unflatten(
            1, (-1, _TILE)
        )
        tiles += self.steps.log2()
        levels = (tiles.amax(2, keepdim=True).clamp(min=-(2**18)) - _LOG_LARGEST_WEIGHT).ceil()
        weights = (tiles - levels).exp2().round() * (levels - levels.amax(1, keepdim=True)).exp2()
        total = (weights / self.steps).sum((1, 2))[:, None]
        out: Tensor = weights.flatten(1) @ self.whole / total * self.deviation + self.mean
        return out.where(total != 0, 0)


def _sample_mean(x: Tensor, seen: Tensor) -> Tensor:
    stride = math.ceil(len(x) / _SAMPLE)
    rows = x[::stride][seen[::stride]]
    return rows.sum(0) / max(len(rows), 1)


def _centred(x: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    mean = _sample_mean(x, seen)
    return (x - mean).where(seen[:, None], 0), mean


def _deviation(x: Tensor, seen: Tensor) -> Tensor:
    return (_sample_mean(x.square(), seen) + 1e-30).sqrt()


def _rotated(x: Tensor) -> Tensor:
    channel = torch.arange(HEAD_SIZE, device="cpu")
    both = channel & channel >> 3
    x = x.where((both ^ both >> 1 ^ both >> 2) & 1 == 0, -x)
    for distance in (1, 2, 4, 8, 16, 32, 64):
        a, b = x.unflatten(1, (-1, 2, distance)).unbind(2)
        x = torch.stack([a + b, a - b], dim=2).flatten(1)
    return x / math.sqrt(HEAD_SIZE)


def _in_steps(x: Tensor, rows: int, least: float = 1e-30) -> tuple[Tensor, Tensor]:
    """Rounds to whole numbers up to 127, with a step for each group of so many rows."""
    groups = pad(x, (0, 0, 0, -len(x) % rows)).unflatten(0, (-1, rows))
    steps = groups.abs().amax((1, 2), keepdim=True).clamp(min=least) / 127
    return (groups / steps).round(), steps
