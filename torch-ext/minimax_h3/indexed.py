"""The modulation and the gates of H3, where each position picks its row of a table."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ._steps import RMS, Call
from ._steps.modulation import Gates
from ._steps.tensors import DTYPES, PLAIN, why_not_op

NORM, GATES = replace(RMS, op="adaln-norm-modulate"), Gates("adaln-gate-residual")
_ROW_GATHER = "adaln-row-gather"


def norm_modulate(
    call: Call, norm: Any, x: Tensor, shift: Tensor, scale: Tensor, indices: Tensor
) -> Any:
    """Returns `norm(x) * (1 + scale[indices]) + shift[indices]`."""
    found = NORM.operands(call, norm, x, x.shape[-1])
    if not isinstance(found, str) and found[1] is not None:
        (taken, weight, _), tables = found, (shift, scale)
        if taken.dtype == torch.float32 and scale.element_size() < 4:
            tables = shift.float(), (1.0 + scale).float() - 1.0  # Stock rounds that sum to a half.
        if not why_not_op(call, NORM.op, taken, *tables):
            return call.ops[NORM.op].norm_modulate(taken, weight, *tables, indices, norm.eps)
    return norm(x) * (1.0 + _rows(call, scale, indices)) + _rows(call, shift, indices)


def gate_residual(call: Call, residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Any:
    """Returns `residual + gate[indices] * y`."""
    if residual.shape != y.shape or why_not_op(call, GATES.op, residual, y, gate):
        return residual + _rows(call, gate, indices) * y
    return call.ops[GATES.op].gate_residual(residual, y, gate, indices)


def _rows(call: Call, table: Tensor, indices: Tensor) -> Any:
    """Looks rows up, with a gradient that repeats if the call must."""
    if not call.repeatable:
        return table.index_select(0, indices)
    # Tensor parallelism's subclass stands for a plain tensor that is still on its way.
    is_plain = type(table) in PLAIN or type(table).__name__ == "AsyncCollectiveTensor"
    if is_plain and table.dtype in DTYPES and (table.is_cuda or table.is_cpu):
        return call.ops[_ROW_GATHER].row_gather(table, indices)
    return table[indices]  # On CUDA its gradient sorts, where index_select's has atomics.
