"""The projections of an MLP, with its activation inside the first."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from .activation import SILU, Activation
from .interface import Call, Part
from .linears import DROPOUT, Skipped, is_ready, linears
from .projections import Branch, Projection, deferred, for_the_caller, launched, project
from .tensors import copy_into

_GELUS = {"none": "gelu", "tanh": "gelu_tanh"}


def shell_parts(path: str) -> dict[str, Part]:
    """Names one of diffusers' `FeedForward` modules, with its dropout and its last projection."""
    shell = Skipped("diffusers.models.attention:FeedForward")
    return {path: shell, f"{path}.net.1": DROPOUT, **linears(f"{path}.net.2")}


def plain_shells(call: Call, *modules: Any) -> list[tuple[Any, Any]]:
    """Returns `net[0]` and `net[2]` of each such module that only calls those, or two Nones."""
    found, unskippable = [], call.unskippable
    for module in modules:
        ends = None, None
        if not (unskippable and module in unskippable) and len(net := tuple(module.net)) == 3:
            first, dropout, last = net
            if not ((unskippable and dropout in unskippable) or (dropout.training and dropout.p)):
                ends = first, last
        found.append(ends)
    return found


def feed_forward_parts(*paths: str) -> dict[str, Part]:
    """Names what `feed_forwards` skips of each such module, whose activation is a GELU."""
    parts: dict[str, Part] = {}
    for path in paths:
        parts |= shell_parts(path) | linears(f"{path}.net.0.proj")
        parts[f"{path}.net.0"] = Skipped("diffusers.models.activations:GELU")
    return parts


def feed_forwards(call: Call, *streams: tuple[Any, Tensor]) -> list[Branch]:
    """Passes each input through its module, and leaves the last projection unfinished."""
    widening: list[Projection] = []
    branches: list[Branch] = []
    modules, inputs = zip(*streams, strict=True)
    for module, x, (gelu, last) in zip(modules, inputs, plain_shells(call, *modules), strict=True):
        if gelu is None or "gelu" in vars(gelu) or (call.unskippable and gelu in call.unskippable):
            branches.append(module(x))
        else:
            activation = _GELUS[gelu.approximate]
            widening.append({"module": gelu.proj, "input": x, "activation": activation})
            branches.append({"module": last})
    inner = iter(project(call, *widening))
    for branch in branches:
        if isinstance(branch, dict):
            branch["input"] = next(inner)
    return branches


def by_their_layers(call: Call, *streams: tuple[Any, Tensor]) -> Sequence[Branch]:
    """Does likewise for modules that have a layer of their own."""
    return [deferred(call, module, x) for module, x in streams]


def gated(call: Call, kind: Activation, module: Any, gate: Any, value: Any, x: Tensor) -> Any:
    """Returns `module(gate(x)) * value(x)`. The module is None for torch's SiLU function."""
    first, second = {"module": gate, "input": x}, {"module": value, "input": x}
    if is_ready(call, first, second) and kind.may_skip(call, module):
        both = first | {"activation": kind.formula, "times": second}
        if launched(call, both):
            return both["result"]
    return kind(call, module, *project(call, first, second))


def gated_halves(whole: Projection, formula: str, start: int = 0, *, gate: int = 0) -> Any:
    """Describes the same for the columns of a ready projection from `start` on.

    `gate` is the index of the half that is activated.
    """
    middle = (start + len(whole["weight"])) // 2
    halves = (start, middle), (middle, len(whole["weight"]))
    times = whole | {"columns": halves[1 - gate]}
    return whole | {"columns": halves[gate], "activation": formula, "times": times}


def swiglu_parts(path: str, kind: str) -> dict[str, Part]:
    """Names a module of the class `kind` that gates one half of its input with the other."""
    return {path: replace(SILU, kind=kind), f"{path}.gate_fn": SILU}


def must_call(call: Call, swiglu: Any) -> bool:
    """Tells whether such a module has to get its two halves as stock's slices."""
    is_unskippable = bool(call.unskippable) and swiglu in call.unskippable
    return is_unskippable or getattr(swiglu.gate_fn, "inplace", False)


def swiglu_feed_forward(call: Call, module: Any, x: Tensor) -> Any:
    """Runs the `linear_in`, `act_fn` and `linear_out` of Flux.2's MLP."""
    if must_call(call, module.act_fn):
        return NotImplemented
    whole, activation = {"module": module.linear_in, "input": x}, module.act_fn.gate_fn
    is_fusable = is_ready(call, whole) and SILU.may_skip(call, activation)
    if is_fusable and launched(call, fused := gated_halves(whole, SILU.formula)):
        inner = fused["result"]
    else:
        gate, value = project(call, whole)[0].chunk(2, dim=-1)
        inner = SILU(call, activation, gate, value)
    return for_the_caller(call, {"module": module.linear_out, "input": inner})[0]


def after_prefix(prefix: Tensor, joined: Tensor, rest: Tensor) -> Tensor:
    """Returns `torch.cat([prefix, rest], 2)`, where `joined` has the rest in place already."""
    room = joined[..., : joined.shape[2] - rest.shape[2]]
    if (prefix.shape, prefix.dtype, type(prefix)) != (room.shape, room.dtype, Tensor):
        return torch.cat([prefix, rest], dim=2)
    copy_into(room, prefix)
    return joined
