"""A projection and what follows it, in the linear op's launch or else as stock code and row ops.

A projection is a dict, since a block makes a dozen and a class would cost a Python call for each.

    module, input   A Linear that is among the layer's parts, or whatever has taken its place.
    activation      Then a key of FORMULAS, if any.
    residual        Then a sum with this, in which the result may have a `gate` and `round_once`.
    out             Where the result goes, as `side_by_side` has arranged.

In place of the first two it may have a `branch`: what `deferred` has returned.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .interface import Call
from .linears import DEVICES, LINEAR_OP, is_ready, with_terms
from .modulation import Modulation, gate_residual
from .training import train_adapters

Projection = dict[str, Any]
Branch = Projection | Tensor

FORMULAS: dict[str, Any] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
}


def project(call: Call, *projections: Projection) -> list[Tensor]:
    """Returns their results. Modules that must be called are called in this order."""
    waiting, has_operands = [], True
    for each in projections:
        if "branch" in each:
            branch = each.pop("branch")
            each.update(branch if isinstance(branch, dict) else {"y": branch})
        if "y" not in each and "result" not in each:
            waiting.append(each)
            has_operands = has_operands and "weight" in each
    if waiting and waiting[0]["input"].device.type in DEVICES:
        if has_operands or is_ready(call, *waiting):
            if not launched(call, *waiting):
                _launch_by_input(call, waiting)
        elif torch.is_grad_enabled():
            train_adapters(call, waiting)

    results = []
    for each in projections:
        if "result" not in each:
            y, has_adapters = each.get("y"), each.get("call", call).adapted
            if y is None and (
                "weight" in each or (has_adapters and is_ready(call, each, for_torch=True))
            ):
                y = functional.linear(each["input"], each["weight"], each["bias"])
                y = with_terms(y, each["terms"]) if each["terms"] else y
            elif y is None:
                y = each["module"](each["input"])
            if "activation" in each:
                y = FORMULAS[each["activation"]](y)
            if each.get("gate") is not None:
                in_float = each.get("round_once", False)
                y = gate_residual(call, each["residual"], y, each["gate"], in_float=in_float)
            elif "residual" in each:
                y = each["residual"] + y
            each["result"] = each["out"].copy_(y) if "out" in each else y
        results.append(each["result"])
        each.clear()  # Its input, or a weight that was lent, may now be freed.
        each["result"] = results[-1]
    return results


def project_each(call: Call, x: Tensor, *modules: Any) -> list[Tensor]:
    """Returns what each of the modules does for x."""
    return project(call, *[{"module": module, "input": x} for module in modules])


def added(
    call: Call,
    residual: Tensor,
    branch: Branch,
    gate: Modulation | None = None,
    *,
    in_float: bool = False,
) -> Tensor:
    """Returns `residual + gate * branch`, as `gate_residual` does, or the sum with no gate."""
    steps = {"branch": branch, "residual": residual, "gate": gate, "round_once": in_float}
    return project(call, steps)[0]


def deferred(
    call: Call, module: Any, /, *args: Any, beside: Sequence[Projection] = (), **kwargs: Any
) -> Any:
    """Calls a submodule. Its layer may return branches, and launch the projections `beside`."""
    layer, inner = (call.layer_of and call.layer_of(module)) or (None, None)
    if layer is not None and inner is not None and not inner.unskippable:
        out = layer(module, tuple.__new__(type(inner), (*inner[:-1], beside)), *args, **kwargs)
        if out is not NotImplemented:
            return out
    if beside:  # Another's code is about to run, and could change their input.
        project(call, *beside)
    return module(*args, **kwargs)


def for_the_caller(call: Call, *projections: Projection) -> Sequence[Branch]:
    """Finishes a layer's last projections, unless its caller has used `deferred`."""
    if call.beside is None:
        return project(call, *projections)
    for each in projections:
        each["call"] = call
    return projections


def launched(call: Call, *projections: Projection) -> bool:
    """Gives all their results in one launch, or none. They must be ready.

    Here one may also have the op's `columns`, and as its `times` another projection.
    """
    op, products = call.ops[LINEAR_OP], []
    kind = op.Product
    defaults = list(map(kind._field_defaults.get, kind._fields))
    for each in projections:
        product = None
        for part in (each["times"], each) if "times" in each else (each,):
            fields, terms, gate = part | {"times": product}, part["terms"], part.get("gate")
            if terms:
                fields["lora"] = loras = []
                for down, weight, bias, scaling in terms:
                    if bias is not None:
                        return False
                    loras.append(op.Lora(down, weight, scaling))
            if isinstance(gate, tuple):
                fields["gate"], table, fields["choice"] = gate
                is_widened = table is not None and part.get("round_once")
                fields["table"] = table.float() if is_widened else table
            product = tuple.__new__(kind, map(fields.get, kind._fields, defaults))
        products.append(product)
    results = op.launch(products)
    for each, result in zip(projections, results or (), strict=False):
        each["result"] = result
    return results is not None


def side_by_side(axis: int, *projections: Projection, after: int = 0) -> Tensor | None:
    """Lets ready projections write their concatenation, which begins with `after` empty places.

    Returns that (B, S, width) tensor, or None under grad or autocast.
    """
    x, shapes, size = projections[0]["input"], [], after
    if torch.is_grad_enabled() or torch.is_autocast_enabled(x.device.type):
        return None
    for each in projections:
        own, weight = each["input"], each["weight"]
        start, stop = each.get("columns", (0, len(weight)))
        if own.dim() != 3 or own.dtype != x.dtype or own.device != x.device:
            return None
        shape = [*own.shape[:2], stop - start]
        shapes.append((size, shape[axis]))
        size, shape[axis] = size + shape[axis], 0
        if each is projections[0]:
            whole = shape
        elif shape != whole:
            return None
    whole[axis] = size
    joined: Tensor = x.new_empty(whole)
    for each, (start, length) in zip(projections, shapes, strict=True):
        each["out"] = joined.narrow(axis, start, length)
    return joined


def _launch_by_input(call: Call, projections: Sequence[Projection]) -> None:
    """Tries each stream alone, since cuBLAS may sum one with few rows in another order."""
    streams: dict[int, list[Projection]] = {}
    for each in projections:
        streams.setdefault(id(each["input"]), []).append(each)
    for stream in streams.values() if len(streams) > 1 else ():
        launched(call, *stream)
