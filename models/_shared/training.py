"""Frozen Linears with LoRAs, under grad: one launch, and one node of the graph for all of them.

The forward has peft's bytes. The backward scales on the side of the rank and sums an input's
gradient inside its products, so it makes no elementwise pass over a wide tensor.
"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ._torch import in_functorch_transform, without_autocast
from .interface import Adapted, Call
from .linears import LINEAR_OP
from .tensors import PLAIN

Scalings = list[list[float]]  # Of each projection, those of its adapters.


def train_adapters(call: Call, projections: Sequence[dict[str, Any]]) -> None:
    """Gives its "y" to each projection that has adapters, and whose tensors fit."""
    op = call.ops.get(LINEAR_OP)
    if op is None or torch.compiler.is_compiling() or in_functorch_transform():
        return
    by_input: dict[int, tuple[Tensor, list[Any], Scalings, list[Tensor | None]]] = {}
    for each in projections:
        x, owner = each["input"], each.get("call", call)
        if each["module"] in owner.unskippable:  # It could change what the later ones read.
            break
        adapted = owner.adapted.get(each["module"]) if owner.adapted else None
        if LINEAR_OP in owner.refused[x.is_cuda] or not (adapted and adapted.adapters):
            continue
        if tensors := _tensors_of(adapted, x):
            _, members, scalings, operands = by_input.setdefault(id(x), (x, [], [], []))
            members.append(each)
            scalings.append([scaling for _, _, scaling in adapted.adapters])
            operands += tensors
    for x, members, scalings, operands in by_input.values():
        for each, y in zip(members, _Adapted.apply(op, scalings, x, *operands), strict=True):
            each["y"] = y


def _tensors_of(adapted: Adapted, x: Tensor) -> list[Tensor | None] | None:
    """Lists the base's weight and bias, and each adapter's two weights.

    Returns None unless the base is frozen, and stock computes every product in the dtype of x.
    """
    autocasts = torch.is_autocast_enabled(device := x.device.type)
    if type(x) not in PLAIN or not x.is_contiguous():
        return None
    if autocasts and torch.get_autocast_dtype(device) != x.dtype:
        return None
    tensors = [adapted.base.weight, adapted.base.bias]
    for each in tensors:
        if each is not None and (each.requires_grad or each.dtype != x.dtype):
            return None
    for down, up, _ in adapted.adapters:
        pair = down.weight, up.weight
        is_cast = autocasts and pair[0].dtype == torch.float32
        if pair[0].dtype != pair[1].dtype or not (pair[0].dtype == x.dtype or is_cast):
            return None
        if down.bias is not None or up.bias is not None:
            return None
        tensors += pair
    for each in tensors:
        if not (each is None or type(each) in PLAIN or hasattr(each, "value_for")):
            return None
    return tensors


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Any, scalings: Scalings, x: Tensor, *operands: Any) -> Any:
        products, saved, given = [], [x], iter(operands)
        for own in scalings:
            weight, bias = islice(given, 2)
            saved.append(weight)
            loras = []
            for scaling in own:
                down, up = islice(given, 2)
                if down.dtype != x.dtype:
                    down, up = down.to(x.dtype), up.to(x.dtype)
                low = functional.linear(x, down)
                loras.append(op.Lora(low, up, scaling))
                saved += low, down, up
            lent = None if type(weight) in PLAIN else weight.value_for(x)  # It is placed.
            products.append(op.Product(x, weight if lent is None else lent, bias, loras))
        ctx.scalings = scalings
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return tuple(op.linears(products))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        saved, needs = iter(ctx.saved_tensors), ctx.needs_input_grad
        x, of_x = next(saved), None
        rows, needs_x = x.reshape(-1, x.shape[-1]), needs[2]
        found: list[Tensor | None] = [None] * 3
        with without_autocast():
            for given, own in zip(grads, ctx.scalings, strict=True):
                weight = next(saved)
                grad = None if given is None else given.reshape(-1, given.shape[-1])
                if needs_x and grad is not None:
                    of_x = grad.mm(weight) if of_x is None else of_x.addmm_(grad, weight)
                found += None, None
                for scaling in own:
                    low, down, up = islice(saved, 3)
                    needs_down, needs_up = needs[len(found) : len(found) + 2]
                    of_down = of_up = None
                    if grad is not None and (needs_x or needs_down):
                        of_low = _scaled(grad.mm(up), scaling)
                        of_x = None if of_x is None else of_x.addmm_(of_low, down)
                        of_down = of_low.t().mm(rows) if needs_down else None
                    if grad is not None and needs_up:
                        of_up = _scaled(grad.t().mm(low.reshape(-1, low.shape[-1])), scaling)
                    found += of_down, of_up
        found[2] = None if of_x is None else of_x.view_as(x)
        return tuple(found)


def _scaled(x: Tensor, scaling: float) -> Any:
    return x if scaling == 1 else x.mul_(scaling)
