"""A norm with its shift and scale, and a residual with its gate."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._family import Fusion, Plan
from .._family.guards import PLAIN, against_tensors
from .._family.offloading import parameters_of
from .._family.torch_private import parameter
from .norms import Norm
from .ops import ARITHMETIC, COLUMNS, function_of

GATE_RESIDUAL = Fusion("gate-residual", *ARITHMETIC)

_UNFIT = "its vectors have a shape or a device that the ops do not take"
_norm_modulate, _gate_residual = function_of("norm-modulate"), function_of("gate-residual")


class Vectors(NamedTuple):
    """`table + values`, where the values are (B, 1, H) or (B, S, H) and the table is (H,).

    With a choice, (B, S) of bool, the values are (B, 2, H), and each row takes one of the two.
    """

    values: Tensor
    table: Tensor | None = None
    choice: Tensor | None = None

    def stock(self, in_float: bool = False) -> Tensor:
        summed = self.values.float() if in_float else self.values
        summed = summed if self.table is None else self.table + summed
        if self.choice is None:
            return summed
        return torch.where(self.choice[..., None], summed[:, 1:], summed[:, :1])

    def against(self, x: Tensor, in_float: bool) -> str | None:
        """The caller has checked x, and that it has three axes."""
        values, table, choice = self
        (batch, positions, width), device, dtype = x.shape, x.device, x.dtype
        if type(values) not in PLAIN or values.dtype != dtype or values.device != device:
            return "its vectors are of another class, dtype or device"
        shape = values.shape
        if len(shape) != 3 or shape[0] not in (1, batch) or shape[2] != width:
            return _UNFIT
        if choice is None:
            if shape[1] != 1 and shape[1] != positions:
                return _UNFIT
        elif shape[1] != 2 or choice.shape not in ((1, positions), (batch, positions)):
            return _UNFIT
        if table is None:
            return None
        if table.shape != (width,) or table.device != device:
            return _UNFIT
        is_alike = type(table) in PLAIN and table.dtype == dtype
        return None if is_alike else against_tensors(table if in_float else x, table)

    def fused(self, batch: int, in_float: bool) -> tuple[Tensor, Tensor | None]:
        values, table, _ = self
        if batch != 1 and values.shape[0] != batch:
            values = values.expand(batch, -1, -1)
        return values, table.float() if in_float and table is not None else table


def against_norm(plan: Plan, kind: Norm, norm: Any, x: Tensor, width: int | None) -> str | None:
    """The part of `against_norm_modulate` that the report can ask, which knows no width."""
    return plan.against(kind.modulation, x) or kind.against(norm, x, width)


def against_norm_modulate(
    plan: Plan, kind: Norm, norm: Any, x: Tensor, shift: Vectors | None, scale: Vectors | None
) -> str | None:
    shape = x.shape
    if len(shape) != 3:
        return "its input is not (batch, positions, width)"
    if reason := against_norm(plan, kind, norm, x, shape[2]):
        return reason
    if shift is not None and (reason := shift.against(x, kind.in_float)):
        return reason
    if scale is None or (reason := scale.against(x, kind.in_float)):
        return reason
    per_row = scale.choice is None and scale.values.shape[1] != 1
    has_both = per_row and parameter(norm, "weight") is not None
    return "it has a weight, beside a scale per row" if has_both else None


def norm_modulate(
    plan: Plan,
    kind: Norm,
    norm: Any,
    x: Tensor,
    shift: Vectors | None = None,
    scale: Vectors | None = None,
    *,
    add_one: bool = True,
    forks: bool = False,
) -> Any:
    """`norm(x) * (1 + scale) + shift`. The two have one choice. `forks` is for `branch_off`."""
    in_float, given = kind.in_float, (x, shift, scale, add_one)
    x = x.float() if kind.widens(norm, x) else x
    if x.dtype == torch.float32 and not in_float:
        shift, scale, add_one = _as_floats(shift, scale, add_one)
    if against_norm_modulate(plan, kind, norm, x, shift, scale):
        x, shift, scale, add_one = given
        out = modulated(norm(x.float() if in_float else x), shift, scale, add_one, in_float)
        return out.type_as(x) if in_float else out
    weight, bias = parameters_of(norm, x)
    if weight is not None and kind.is_mixed(weight, x):
        return modulated(mixed_norm(norm, weight, x), shift, scale, add_one)
    if weight is not None and (in_float or x.dtype == torch.float32):
        weight, bias = weight.float(), None if bias is None else bias.float()
    batch = x.shape[0]
    shifts, shift_table = (None, None) if shift is None else shift.fused(batch, in_float)
    scales, scale_table = (None, None) if scale is None else scale.fused(batch, in_float)
    return _norm_modulate(
        x,
        shifts,
        scales,
        eps=norm.eps,
        norm=kind.kind,
        weight=weight,
        bias=bias,
        shift_table=shift_table,
        scale_table=scale_table,
        choice=None if scale is None else scale.choice,
        add_one=add_one,
        round_once=in_float,
        return_residual=forks and x is given[0],
    )


def branch_off(
    plan: Plan,
    kind: Norm,
    norm: Any,
    x: Tensor,
    shift: Vectors | None = None,
    scale: Vectors | None = None,
) -> tuple[Tensor, Tensor]:
    """`norm_modulate`, and the x for the residual, whose gradient the norm's backward then adds."""
    found = norm_modulate(plan, kind, norm, x, shift, scale, forks=x.requires_grad)
    return found if isinstance(found, tuple) else (found, x)


def mixed_norm(norm: Any, weight: Tensor | None, x: Tensor) -> Any:
    """torch's RMSNorm of a half x with a float32 weight. It rounds before whatever follows."""
    return _norm_modulate(x, eps=norm.eps, norm="diffusers_rms", weight=weight, round_once=True)


def _as_floats(
    shift: Vectors | None, scale: Vectors | None, add_one: bool
) -> tuple[Vectors | None, Vectors | None, bool]:
    """Beside a float32 norm. Stock makes its sums, such as `1 + scale`, in their own dtype."""
    if not any(each is not None and each.values.element_size() == 2 for each in (shift, scale)):
        return shift, scale, add_one
    if scale is not None:
        scale = Vectors((1 + scale.stock() if add_one else scale.stock()).float())
    return None if shift is None else Vectors(shift.stock().float()), scale, False


def modulated(
    x: Tensor,
    shift: Vectors | None,
    scale: Vectors | None,
    add_one: bool = True,
    in_float: bool = False,
) -> Tensor:
    """In torch's own ops."""
    if scale is not None:
        x = x * (1 + scale.stock(in_float) if add_one else scale.stock(in_float))
    return x if shift is None else x + shift.stock(in_float)


def against_gate_residual(plan: Plan, residual: Tensor, y: Tensor) -> str | None:
    shape = y.shape
    if residual.shape != shape or residual.device != y.device or shape[-1] % COLUMNS:
        return f"the two are not of one shape, with a multiple of {COLUMNS} columns"
    return plan.against(GATE_RESIDUAL, y) or against_tensors(residual, y)


def gate_residual(
    plan: Plan, residual: Tensor, y: Tensor, gate: Vectors, *, in_float: bool = False
) -> Any:
    """`residual + gate * y`, or that in float32 and rounded once."""
    if y.dim() != 3 or against_gate_residual(plan, residual, y) or gate.against(y, in_float):
        if in_float:
            return (residual.float() + gate.stock(in_float) * y).type_as(residual)
        return residual + gate.stock() * y
    values, table = gate.fused(y.shape[0], in_float)
    return _gate_residual(residual, y, values, table=table, choice=gate.choice, round_once=in_float)


def clipped(x: Tensor) -> Tensor:
    """As several models keep float16 finite."""
    return x.clip(-65504, 65504) if x.dtype == torch.float16 else x
