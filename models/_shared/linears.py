"""The Linears that a step may skip, and the operands that it takes from one and its adapters."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import interface
from .interface import Adapted, Call, Fusion, Part
from .modulation import GATES
from .tensors import ARITHMETIC, PLAIN, why_not_op

LINEAR_OP = "linear"

Term = tuple[Tensor, Tensor, Tensor | None, float]  # `F.linear` of the first three, times the last.


@dataclass(frozen=True)
class Skipped:
    """A class of modules that only call others or return their input, as a part of a layer."""

    kind: str
    fusions: tuple[Fusion, ...] = ()

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return call.unskippable.get(module)


class _Linear(Skipped):
    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        if module in call.unskippable:
            return call.unskippable[module]
        weight = (call.adapted[module].base if module in (call.adapted or ()) else module).weight
        if type(weight) not in PLAIN and not hasattr(weight, "value_for"):
            return "its weight is of a subclass"
        return call.refused[x.is_cuda].get(LINEAR_OP)


_PRODUCTS = Fusion(LINEAR_OP, ("linear", "matmul", "addmm", "mm", "gelu", "silu", *ARITHMETIC))
LINEAR = _Linear(interface.LINEAR, (_PRODUCTS, *GATES.fusions))
DROPOUT = Skipped("torch.nn.modules.dropout:Dropout")


def linears(*paths: str) -> dict[str, Part]:
    """Names a layer's projections as its parts."""
    return dict.fromkeys(paths, LINEAR)


def add_operands(call: Call, *projections: dict[str, Any]) -> bool:
    """Gives each its "weight", "bias" and "terms". False means that a module must be called."""
    for each in projections:
        if "weight" in each:
            continue
        module, x, owner = each["module"], each["input"], each.get("call", call)
        if owner.unskippable and module in owner.unskippable:
            return False
        adapted = owner.adapted.get(module) if owner.adapted else None
        base = module if adapted is None else adapted.base
        weight = base.weight
        if type(weight) not in PLAIN:  # A placed weight lends its value.
            weight = weight.value_for(x) if hasattr(weight, "value_for") else None
            if weight is None:
                return False
        terms = () if adapted is None else _terms(adapted, x)
        each.update(weight=weight, bias=base.bias, terms=terms)
    return True


def with_terms(call: Call, y: Tensor, terms: list[Term]) -> Tensor:
    """Adds a LoRA layer's terms to its base's result, with peft's roundings, in one pass each."""
    dtype, op = y.dtype, call.ops[GATES.op]
    for place, (down, weight, bias, scaling) in enumerate(terms, 1):
        term = functional.linear(down, weight, bias)
        # The op rounds the sum to the dtype of y, as peft does only after the last float32 term.
        is_wide = term.dtype == torch.float32 and y.dtype == dtype and place == len(terms)
        fits = (term.dtype == y.dtype or is_wide) and term.shape == y.shape
        if not fits or why_not_op(call, GATES.op, y) or why_not_op(call, GATES.op, term):
            y = y + term * scaling
        elif scaling == 1 and term.dtype == y.dtype:
            y = y + term
        elif y.dim() == 3 and y.shape[2] % op.COLUMNS == 0:
            y = op.scaled_residual(y, term, scaling)
        else:
            y = y + term * scaling
    return y if y.dtype == dtype else y.to(dtype)


def _terms(adapted: Adapted, x: Tensor) -> list[Term]:
    """Takes x down to each adapter's rank."""
    terms, device = [], x.device.type
    for down, up, scaling in adapted.adapters:
        weight = down.weight
        if x.dtype != weight.dtype:
            # Autocast would at once undo this cast of a half to float32.
            is_undone = device != "meta" and torch.is_autocast_enabled(device)
            is_undone = is_undone and x.dtype == torch.get_autocast_dtype(device)
            if not (is_undone and weight.dtype == torch.float32 and x.is_contiguous()):
                x = adapted.cast(x, weight.dtype)
        terms.append((functional.linear(x, weight, down.bias), up.weight, up.bias, scaling))
    return terms
