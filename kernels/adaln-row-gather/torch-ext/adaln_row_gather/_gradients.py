"""Autograd. The gather and its backward are linear, and each is the other's derivative."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._ops import ops

_gather = ops.gather.default
_gather_backward = ops.gather_backward.default


def gather(table: Tensor, indices: Tensor, tags: Tensor | None, check: bool) -> tuple[Tensor, ...]:
    # The bare op would drop the tangent without a word.
    if forward_ad.unpack_dual(table).tangent is not None:
        raise NotImplementedError("adaln-row-gather has no forward-mode derivative")
    if table.requires_grad and torch.is_grad_enabled():
        return tuple(_Gather.apply(table, indices, tags, check))
    return tuple(_gather(table, indices, tags, check))


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, table: Tensor, indices: Tensor, tags: Tensor | None, check: bool
    ) -> tuple[Tensor, ...]:
        outputs = tuple(_gather(table, indices, tags, check))
        ctx.save_for_backward(indices, tags)
        ctx.rows = table.shape[0]
        # Dynamo cannot trace this call. There a missing gradient is zeros, with the same result.
        if not torch.compiler.is_compiling():
            ctx.set_materialize_grads(False)
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, None, None, None]:
        present = [part for part, grad in enumerate(grads) if grad is not None]
        if not present:
            return None, None, None, None
        indices, tags = ctx.saved_tensors
        given = [grads[part] for part in present]
        if torch.is_grad_enabled():
            return _GatherBackward.apply(present, indices, tags, ctx.rows, *given), None, None, None
        return _gather_backward(given, present, indices, tags, ctx.rows), None, None, None


class _GatherBackward(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        present: list[int],
        indices: Tensor,
        tags: Tensor | None,
        rows: int,
        *grads: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(indices, tags)
        ctx.present = present
        table_grad: Tensor = _gather_backward(list(grads), present, indices, tags, rows)
        return table_grad

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        indices, tags = ctx.saved_tensors
        parts = gather(grad, indices, tags, False)
        return None, None, None, None, *(parts[part] for part in ctx.present)
