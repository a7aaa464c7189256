"""The Linears that a step may skip, and the operands that it takes from one and its adapters."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import interface
from .interface import Adapted, Call, Fusion, Part
from .tensors import ARITHMETIC, PLAIN

LINEAR_OP = "linear"
DEVICES = ("cuda",)  # Where the op has a kernel.

Term = tuple[Tensor, Tensor, Tensor | None, float]  # `F.linear` of the first three, times the last.


@dataclass(frozen=True)
class Skipped:
    """A class of modules that only call others or return their input, as a part of a layer."""

    kind: str | None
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
LINEAR = _Linear(interface.LINEAR, (_PRODUCTS,))
DROPOUT = Skipped("torch.nn.modules.dropout:Dropout")


def linears(*paths: str) -> dict[str, Part]:
    """Names a layer's projections as its parts."""
    return dict.fromkeys(paths, LINEAR)


def is_ready(call: Call, *projections: dict[str, Any], for_torch: bool = False) -> bool:
    """Tells whether the op's kernel may take them, and if so gives each its operands.

    Those are its "weight", "bias" and "terms". With `for_torch`, only the modules have a say.
    """
    if not for_torch:
        x, op = projections[0]["input"], call.ops.get(LINEAR_OP)
        if x.device.type not in DEVICES or torch.compiler.is_compiling():
            return False
        if op is None or LINEAR_OP in call.refused[x.is_cuda] or not op.serves(x):
            return False
    for each in projections:
        if "weight" in each:
            continue
        module, x, owner = each["module"], each["input"], each.get("call", call)
        if owner.unskippable and module in owner.unskippable:
            return False
        adapted = owner.adapted.get(module) if owner.adapted else None
        if adapted is not None and torch.is_grad_enabled():  # That is for `train_adapters`.
            return False
        base = module if adapted is None else adapted.base
        own = base._parameters  # As an attribute, each would cost a Python call.
        is_usual = "weight" in own and "bias" in own and "weight" not in base.__dict__
        weight, bias = (own["weight"], own["bias"]) if is_usual else (base.weight, base.bias)
        if type(weight) not in PLAIN:  # A placed weight lends its value.
            weight = weight.value_for(x) if hasattr(weight, "value_for") else None
            if weight is None:
                return False
        terms = () if adapted is None else _terms(adapted, x)
        each.update(weight=weight, bias=bias, terms=terms)
    return True


def with_terms(y: Tensor, terms: list[Term]) -> Tensor:
    """Adds a LoRA layer's terms to its base's result in torch's own ops, with peft's roundings."""
    dtype = y.dtype
    for down, weight, bias, scaling in terms:
        term = functional.linear(down, weight, bias)
        y = y + (term if scaling == 1 else term * scaling)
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
        low, weight = functional.linear(x, weight, down.bias), up.weight
        if weight.dtype == torch.float32 != low.dtype and low.dtype != down.weight.dtype:
            weight = weight.to(low.dtype)  # As autocast would. The op takes only one dtype.
        terms.append((low, weight, up.bias, scaling))
    return terms
