"""From what users pass to what the ops take, with the errors for all that they cannot."""

import math
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._call import call
from ._layout import BLOCK, HEAD_SIZE, blocks_in
from ._ops import ops
from ._sdpa import autocast
from ._stock import stock_attention
from .policy import TemporalPolicy

Span = range | Sequence[int]

_HIDDEN = 1000  # A key whose entry is so far below the largest of a mask.


class Call(NamedTuple):
    """The arguments that every attention op begins with."""

    q: Tensor
    k: Tensor
    v: Tensor
    table: Tensor | None
    mask: Tensor | None
    layout: list[int]
    scale: float
    portable: bool

    def run(self, op: Any, *options: object, first: Sequence[Tensor] = ()) -> Any:
        return call(op, (*first, *self[:5]), *self[5:], *options)

    def exact(self) -> tuple[Tensor, Tensor]:
        """Returns the output, and each row's log-sum-exp."""
        if self.table is None and self.mask is None:
            return stock_attention(self.q, self.k, self.v, self.scale, self.portable)
        results: tuple[Tensor, Tensor] = self.run(ops.attention.default)
        return results


def checked(
    name: str,
    tensors: Sequence[Tensor],
    policy: TemporalPolicy | None,
    scale: float | None,
    portable: bool,
    mask: Tensor | None = None,
    any_keys: bool = False,
) -> Call:
    """Checks a call. With `any_keys` and no policy, the keys and queries may differ in number."""
    if policy is not None and not isinstance(policy, TemporalPolicy):
        raise ValueError(
            f"{name}: policy is a {type(policy).__name__}; expected None or this kernel's "
            "TemporalPolicy. A mask goes by keyword"
        )
    q, k, v = _tensors(name, tensors, any_keys and policy is None)
    mask = None if mask is None else _added(name, mask, k)
    if scale is None:
        scale = 1 / math.sqrt(HEAD_SIZE)
    elif not isinstance(scale, Real) or not 0 < scale < math.inf:
        raise ValueError(f"{name}: scale is {scale!r}; expected a finite number above 0")
    if policy is None:
        return Call(q, k, v, None, mask, [], float(scale), portable)
    if policy.target_stop > q.shape[2]:
        raise ValueError(
            f"{name}: the policy's target_stop is {policy.target_stop}; expected at most the "
            f"{q.shape[2]} rows of q"
        )
    curve = policy.strength, policy.window, policy.falloff, policy.cap
    times = policy.frame_times, policy.source_frame_times or policy.frame_times
    table = call(ops.bias_table.default, [q.detach()], *times, *curve)
    source = [policy.source_start, policy.source_frame_rows]
    target = [policy.target_start, policy.target_frame_rows]
    return Call(q, k, v, table, mask, source + target, float(scale), portable)


def refuse_gradient(name: str, tensors: Sequence[Tensor]) -> None:
    if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in tensors):
        raise no_gradient(name)


def no_gradient(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name} is for inference and has no gradient; call it under torch.no_grad(), or use "
        "exact attention"
    )


def block_range(name: str, given: Span | None, rows: int) -> list[int]:
    if given is None:
        return [0, 0]
    return _ends(name, given, blocks_in(rows), f"blocks of {BLOCK} rows")


def unbiased_rows(given: Sequence[Span], policy: TemporalPolicy | None, rows: int) -> list[slice]:
    """Checks Sol's `exact_rows`, and drops those that are empty."""
    if not isinstance(given, (tuple, list)):
        raise ValueError(f"sol_attention: exact_rows is {given!r}; expected a list of ranges")
    most, units = (policy.target_start, "rows before the target") if policy else (rows, "rows")
    ends = [_ends(f"exact_rows[{i}]", each, most, units) for i, each in enumerate(given)]
    return [slice(start, stop) for start, stop in ends if start < stop]


def _ends(name: str, given: Span, most: int, units: str) -> list[int]:
    """Checks a range. `most` is formatted only for the error, since a compiler may trace it."""
    ends = (given.start, given.stop) if isinstance(given, range) and given.step == 1 else given
    pair = isinstance(ends, (tuple, list)) and len(ends) == 2
    if pair and all(isinstance(e, Integral) for e in ends) and 0 <= ends[0] <= ends[1] <= most:
        return [int(end) for end in ends]
    raise ValueError(
        f"sol_attention: {name} is {given!r}; expected a range or (start, stop) within the {most} "
        f"{units}"
    )


def _tensors(name: str, tensors: Sequence[Tensor], any_keys: bool) -> list[Tensor]:
    for label, x in zip("qkv", tensors, strict=True):
        if not isinstance(x, Tensor):
            raise ValueError(f"{name}: {label} is a {type(x).__name__}; expected a tensor")
    q, *others = autocast(*tensors)
    if q.dim() != 4 or q.shape[3] != HEAD_SIZE:
        raise ValueError(
            f"{name}: q has shape {tuple(q.shape)}; expected (B, heads, N, {HEAD_SIZE}), since "
            f"the only head size is {HEAD_SIZE}"
        )
    if q.dtype not in (torch.bfloat16, torch.float16):
        raise ValueError(f"{name}: q has dtype {q.dtype}; expected bfloat16 or float16")
    k = others[0]
    keys = k.shape[2] if any_keys and k.dim() == 4 and k.shape[2] and q.shape[2] else q.shape[2]
    shape = *q.shape[:2], keys, HEAD_SIZE
    for label, x in zip("kv", others, strict=True):
        if x.shape != shape:
            raise ValueError(f"{name}: {label} has shape {tuple(x.shape)}; expected {shape}")
        if x.dtype != q.dtype:
            raise _unlike(name, label, "dtype", x.dtype, q.dtype)
        if x.device != q.device:
            raise _unlike(name, label, "device", x.device, q.device)
    return [q, *others]


def _added(name: str, mask: Tensor, k: Tensor) -> Tensor:
    """Returns what a mask adds to the logits, as (B, heads, keys) in float32."""
    if not isinstance(mask, Tensor) or not (mask.dtype == torch.bool or mask.is_floating_point()):
        found = mask.dtype if isinstance(mask, Tensor) else f"a {type(mask).__name__}"
        raise ValueError(f"{name}: mask is {found}; expected a boolean or floating-point tensor")
    batch, heads, keys, _ = k.shape
    given, mask = tuple(mask.shape), mask[(None,) * (4 - mask.dim())]
    shape = tuple(mask.shape)
    if shape[2:] != (1, keys) or shape[0] not in (1, batch) or shape[1] not in (1, heads):
        raise ValueError(
            f"{name}: mask has shape {given}; expected {(batch, heads, 1, keys)}, with one entry "
            "for each key. Its first two axes may be 1"
        )
    if mask.device != k.device:
        raise _unlike(name, "mask", "device", mask.device, k.device)
    if mask.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{name}: mask requires a gradient, which is not computed; detach it")
    if mask.dtype == torch.bool:
        added = torch.where(mask[:, :, 0], 0.0, -math.inf).float()
    else:
        added = mask[:, :, 0].float()
        if keys:  # So that padding at -10,000 is kept out of INT8's scales.
            added = added.masked_fill(added < added.amax(2, keepdim=True) - _HIDDEN, -math.inf)
    return added.expand(batch, heads, keys)


def _unlike(name: str, label: str, what: str, found: object, expected: object) -> ValueError:
    return ValueError(f"{name}: {label} has {what} {found}; expected {expected}, like q")
