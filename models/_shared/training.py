"""Frozen Linears with LoRAs, under grad: one launch, and one node of the graph for all of them.

The forward has peft's bytes. The backward scales on the side of the rank and sums an input's
gradient inside its products, so it makes no elementwise pass over a wide tensor.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from ._torch import without_autocast
from .interface import Call
from .linears import LINEAR_OP
from .tensors import PLAIN

_EACH = 4  # A projection's tensors: its weight and bias, and its adapter's two weights.


def train_adapters(call: Call, projections: Sequence[dict[str, Any]]) -> None:
    """Gives each projection its "y", if all have one adapter and the op serves their inputs."""
    op = call.ops.get(LINEAR_OP)
    if op is None or torch.compiler.is_compiling():
        return
    by_input: dict[int, tuple[Tensor, list[Any], list[float], list[Tensor | None]]] = {}
    for each in projections:
        x, layers = each["input"], each.get("call", call).adapted
        adapted = layers.get(each["module"]) if layers else None
        if adapted is None or len(adapted.adapters) != 1 or "weight" in each:
            return
        (down, up, scaling), base = adapted.adapters[0], adapted.base
        tensors = base.weight, base.bias, down.weight, up.weight
        if down.bias is not None or up.bias is not None or not _fit(x, *tensors):
            return
        _, members, scalings, operands = by_input.setdefault(id(x), (x, [], [], []))
        members.append(each)
        scalings.append(scaling)
        operands += tensors
    for x, members, scalings, operands in by_input.values():
        if LINEAR_OP not in call.refused[x.is_cuda] and op.serves(x.detach()):
            for each, y in zip(members, _Adapted.apply(op, scalings, x, *operands), strict=True):
                each["y"] = y


def _fit(x: Tensor, weight: Tensor, bias: Tensor | None, down: Tensor, up: Tensor) -> bool:
    """Tells whether the base is frozen, and stock computes all three products in the dtype of x."""
    for each in (weight,) if bias is None else (weight, bias):
        if type(each) not in PLAIN or each.requires_grad or each.dtype != x.dtype:
            return False
    if type(down) not in PLAIN or type(up) not in PLAIN or down.dtype != up.dtype:
        return False
    is_cast = down.dtype == torch.float32 and torch.is_autocast_enabled(x.device.type)
    return x.is_contiguous() and (down.dtype == x.dtype or is_cast)


class _Adapted(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, op: Any, scalings: list[float], x: Tensor, *operands: Any) -> Any:
        products, saved = [], [x]
        for index, scaling in enumerate(scalings):
            weight, bias, down, up = operands[_EACH * index : _EACH * (index + 1)]
            if down.dtype != x.dtype:
                down, up = down.to(x.dtype), up.to(x.dtype)
            low = functional.linear(x, down)
            products.append(op.Product(x, weight, bias, op.Lora(low, up, scaling)))
            saved += weight, low, down, up
        ctx.scalings = scalings
        ctx.save_for_backward(*saved)
        ctx.set_materialize_grads(False)
        return tuple(op.linears(products))

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *grads: Tensor | None) -> Any:
        (x, *saved), (_, _, needs_x, *needs) = ctx.saved_tensors, ctx.needs_input_grad
        rows, of_x, found = x.flatten(0, -2), None, [None] * len(saved)
        with without_autocast():
            for index, (grad, scaling) in enumerate(zip(grads, ctx.scalings, strict=True)):
                if grad is None:
                    continue
                first, grad = _EACH * index, grad.flatten(0, -2)
                weight, low, down, up = saved[first : first + _EACH]
                of_low = _scaled(grad.mm(up), scaling)
                if needs_x:
                    of_x = grad.mm(weight) if of_x is None else of_x.addmm_(grad, weight)
                    of_x.addmm_(of_low, down)
                if needs[first + 2]:
                    found[first + 2] = of_low.t().mm(rows)
                if needs[first + 3]:
                    found[first + 3] = _scaled(grad.t().mm(low.flatten(0, -2)), scaling)
        return None, None, None if of_x is None else of_x.view_as(x), *found


def _scaled(x: Tensor, scaling: float) -> Any:
    return x if scaling == 1 else x.mul_(scaling)
