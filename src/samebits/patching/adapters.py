"""Finds the LoRA layers that a step may take apart, so that their terms join the products."""

import hashlib
import json
from functools import lru_cache
from typing import Any

from torch import nn

from ..contract.guards import AROUND_A_FORWARD, GLOBAL_HOOKS, NOT_A_LINEAR
from ..contract.interface import Adapted, Call
from ..hosts import peft
from ..hosts.forwards import name_of
from ..stock.deriving import operations_in
from ..stock.snapshot import FunctionSnapshot

_AROUND = (*AROUND_A_FORWARD, "forward")


def through_adapters(call: Call) -> Call:
    """Moves each plain LoRA layer from the parts that must be called to `call.adapted`."""
    layers = [
        part
        for part, reason in call.unskippable.items()
        if reason == NOT_A_LINEAR and name_of(type(part)) == peft.LORA_LINEAR
    ]
    if not layers:
        return call
    obstacle = "it has hooks" if any(GLOBAL_HOOKS) else _why_unknown()
    unskippable, adapted = dict(call.unskippable), {}
    for layer in layers:
        found = obstacle or _taken_apart(layer)
        if isinstance(found, str):
            unskippable[layer] = found
        else:
            adapted[layer] = found
            del unskippable[layer]
    return call._replace(unskippable=unskippable, adapted=adapted)


def digest_of_peft() -> str:
    """Hashes what the skipped code of the installed peft does, as a stock.json would list it."""
    operations = json.dumps(operations_in(list(peft.SKIPPED)))
    return hashlib.sha256(operations.encode()).hexdigest()[:16]


def _taken_apart(layer: Any) -> Adapted | str:
    found = peft.active_adapters(layer)
    if isinstance(found, str):
        return found
    base, cast = peft.base_and_cast(layer)
    linears, others, adapters = [base], [layer], []
    for dropout, down, up, scaling in found:
        is_idle = type(dropout) is nn.Dropout and not (dropout.training and dropout.p)
        if not (is_idle or type(dropout) is nn.Identity):
            return "an adapter's dropout is active"
        linears += down, up
        others.append(dropout)
        adapters.append((down, up, scaling))
    if set(map(type, linears)) != {nn.Linear}:
        return "it holds a projection that is not a plain Linear"
    for module in (*linears, *others):
        if any(map(module.__dict__.get, _AROUND)):
            return "it, or a module in it, has hooks or a wrapper"
    return Adapted(base, adapters, cast)


def _why_unknown() -> str | None:
    """Takes its snapshot in each call, since peft may be imported long after `patch`."""
    functions = FunctionSnapshot(peft.SKIPPED)
    return functions.why_changed() or _why_unproved(functions.identity)


@lru_cache(maxsize=8)
def _why_unproved(identity: object) -> str | None:
    """Parses each version of the functions once."""
    try:
        is_known = digest_of_peft() in peft.KNOWN_CODE
    except OSError as error:
        return f"peft's code cannot be read: {error}"
    return None if is_known else "this release of peft has a LoRA layer that samebits does not know"
