"""A norm with its shift and scale, and a residual with its gate."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .interface import Call, Fusion
from .norms import FLOAT_RMS, Norm, mixed_norm
from .tensors import ARITHMETIC, DTYPES, PLAIN, why_not_op


class Vectors(NamedTuple):
    """`table + values`, where the values are (B, 1, H) or (B, S, H) and the table is (H,).

    With a choice, (B, S) of bool, the values are (B, 2, H), and each row takes one of the two.
    A step also takes the values alone.
    """

    values: Tensor
    table: Tensor | None = None
    choice: Tensor | None = None


Modulation = Vectors | Tensor
_NONE = (None, None, None)


@dataclass(frozen=True)
class Gates:
    """A layer's gated residuals, as one of its parts."""

    op: str = "gate-residual"
    kind = None

    @property
    def fusions(self) -> tuple[Fusion, ...]:
        return (Fusion(self.op, ARITHMETIC),)

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return why_not_op(call, self.op, x)


GATES = Gates()


def norm_modulate(
    call: Call,
    kind: Norm,
    norm: Any,
    x: Tensor,
    shift: Modulation | None = None,
    scale: Modulation | None = None,
    *,
    add_one: bool = True,
    forks: bool = False,
) -> Any:
    """Returns `norm(x) * (1 + scale) + shift`. The shift and the scale have one choice.

    With `forks` it also returns the x for the residual, whose gradient the norm's backward adds.
    """
    in_float = kind.in_float
    found = kind.operands(call, norm, x, x.shape[2]) if x.dim() == 3 else "it has no batch"
    if not isinstance(found, str):
        taken, weight, bias = found
        takes_floats = in_float or kind.formula == FLOAT_RMS
        if weight is not None and weight.dtype != taken.dtype and not takes_floats:
            out = modulated(mixed_norm(call, norm, x, weight), shift, scale, add_one)
            return (out, x) if forks else out
        vectors, adds_one = (shift, scale), add_one
        if taken.dtype == torch.float32 and not in_float:
            vectors, adds_one = _as_floats(shift, scale, add_one)
        first, second = vectors
        is_usual = (  # One plain vector of each for each sample needs no more work.
            type(first) is Tensor
            and type(second) is Tensor
            and first.shape == second.shape == (x.shape[0], 1, x.shape[2])
            and first.dtype == second.dtype == taken.dtype
            and first.device == second.device == x.device
        )
        usual: Any = (first, None, None), (second, None, None)
        if fitted := (usual if is_usual else _fitted(taken, in_float, first, second)):
            (shifts, shift_table, _), (scales, scale_table, choice) = fitted
            if weight is None or scales is None or choice is not None or scales.shape[1] == 1:
                is_shared = forks and taken is x and x.requires_grad
                out = call.ops[kind.op].norm_modulate(
                    taken,
                    shifts,
                    scales,
                    eps=norm.eps,
                    norm=kind.formula,
                    weight=weight,
                    bias=bias,
                    shift_table=shift_table,
                    scale_table=scale_table,
                    choice=choice,
                    add_one=adds_one,
                    round_once=in_float,
                    return_residual=is_shared,
                )
                return (out, x) if forks and not is_shared else out
    out = modulated(norm(x.float() if in_float else x), shift, scale, add_one, in_float)
    out = out.type_as(x) if in_float else out
    return (out, x) if forks else out


def gate_residual(
    call: Call, residual: Tensor, y: Tensor, gate: Modulation, *, in_float: bool = False
) -> Any:
    """Returns `residual + gate * y`, or that in float32 and rounded once."""
    op, shape = call.ops[GATES.op], y.shape
    is_plain = type(y) in PLAIN and y.dtype in DTYPES and (y.is_cuda or y.is_cpu)
    fits = len(shape) == 3 and residual.shape == shape and shape[2] % op.COLUMNS == 0
    may_run = is_plain and fits and GATES.op not in call.refused[y.is_cuda]
    # The residual must be like y, as vectors for each row must.
    if may_run and (fitted := _fitted(y, in_float, gate, residual)):
        values, table, choice = fitted[0]
        return op.gate_residual(
            residual, y, values, table=table, choice=choice, round_once=in_float
        )
    if in_float:
        return (residual.float() + _summed(gate, in_float) * y).type_as(residual)
    return residual + _summed(gate) * y


def modulated(
    x: Tensor,
    shift: Modulation | None,
    scale: Modulation | None,
    add_one: bool = True,
    in_float: bool = False,
) -> Tensor:
    """Scales and shifts x in torch's own ops."""
    if scale is not None:
        x = x * (1 + _summed(scale, in_float) if add_one else _summed(scale, in_float))
    return x if shift is None else x + _summed(shift, in_float)


def clipped(x: Tensor) -> Tensor:
    """Keeps float16 finite, as several models do."""
    return x.clip(-65504, 65504) if x.dtype == torch.float16 else x


def _summed(vectors: Modulation, in_float: bool = False) -> Tensor:
    values, table, choice = (vectors, None, None) if isinstance(vectors, Tensor) else vectors
    summed = values.float() if in_float else values
    summed = summed if table is None else table + summed
    if choice is None:
        return summed
    return torch.where(choice[..., None], summed[:, 1:], summed[:, :1])


def _fitted(x: Tensor, in_float: bool, *given: Modulation | None) -> list[Any] | None:
    """Returns each one's values, table and choice as the ops take them, or None if they do not."""
    (batch, positions, width), device, dtype = x.shape, x.device, x.dtype
    fitted: list[Any] = []
    for each in given:
        if each is None:
            fitted.append(_NONE)
            continue
        values, table, choice = (each, None, None) if isinstance(each, Tensor) else each
        shape = values.shape
        if type(values) not in PLAIN or values.dtype != dtype or values.device != device:
            return None
        if len(shape) != 3 or shape[0] not in (1, batch) or shape[2] != width:
            return None
        if choice is None:
            if shape[1] != 1 and shape[1] != positions:
                return None
        elif shape[1] != 2 or choice.shape not in ((1, positions), (batch, positions)):
            return None
        if table is not None:
            if type(table) not in PLAIN or table.shape != (width,) or table.device != device:
                return None
            if table.dtype not in (DTYPES if in_float else (dtype,)):
                return None
            table = table.float() if in_float else table
        fitted.append(
            (values if shape[0] == batch else values.expand(batch, -1, -1), table, choice)
        )
    return fitted


def _as_floats(
    shift: Modulation | None, scale: Modulation | None, add_one: bool
) -> tuple[tuple[Modulation | None, Modulation | None], bool]:
    """Widens half vectors for a float32 norm. Stock makes `1 + scale` in their own dtype."""
    given = [each for each in (shift, scale) if each is not None]
    if all((each if isinstance(each, Tensor) else each[0]).element_size() > 2 for each in given):
        return (shift, scale), add_one
    if scale is not None:
        scale = (1 + _summed(scale) if add_one else _summed(scale)).float()
    return (None if shift is None else _summed(shift).float(), scale), False
