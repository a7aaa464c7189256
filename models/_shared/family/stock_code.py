"""The functions of torch's and diffusers' that a layer stands in for, and never calls.

Each is named as "MODULE:NAME". Users and other libraries replace such functions, and a layer that
went on regardless would undo that without a word.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from types import BuiltinFunctionType
from typing import Any

import torch

RMS_NORM = (
    "torch.nn.modules.normalization:RMSNorm.forward",
    "torch.nn.functional:rms_norm",
    "torch:rms_norm",
)
SILU = ("torch.nn.modules.activation:SiLU.forward", "torch.nn.functional:silu")


@dataclass(frozen=True)
class Held:
    """A function as `patch` found it. `reason` is what to say once another has its place."""

    owner: object
    attribute: str
    function: Any
    code: object  # A reloader may put new code into the same function.
    reason: str


def hold(names: Iterable[str]) -> tuple[Held, ...]:
    """One that is not its library's own counts as replaced already, and so does a missing one."""
    return tuple(map(_hold, names))


def replaced(functions: tuple[Held, ...]) -> str | None:
    sees_code = not torch.compiler.is_compiling()
    for held in functions:
        function = getattr(held.owner, held.attribute, None)
        if function is not held.function:
            return held.reason
        if sees_code and held.code and function.__code__ is not held.code:
            return held.reason
    return None


def _hold(name: str) -> Held:
    module, _, path = name.partition(":")
    *classes, attribute = path.split(".")
    owner: object = sys.modules.get(module)
    owner = reduce(lambda outer, inner: getattr(outer, inner, None), classes, owner)
    function = getattr(owner, attribute, None)
    if function is None:
        reason = f"{module} has no {path}"
    elif classes:
        reason = f"{path} has been replaced on the class"
    else:
        reason = f"{module}.{path} has been replaced"
    own = function if _is_own(function, name) else object()
    return Held(owner, attribute, own, getattr(function, "__code__", None), reason)


def _is_own(function: object, name: str) -> bool:
    """By where it was defined. `__module__` would not tell, since functools.wraps copies it."""
    module, _, path = name.partition(":")
    if isinstance(function, BuiltinFunctionType):
        return function.__name__ == path
    home, library = getattr(function, "__globals__", {}).get("__name__", ""), module.split(".")[0]
    # diffusers may move or decorate one. In torch that would be a wrapper, such as compile's.
    return bool(home == module or (library != "torch" and home.startswith(f"{library}.")))
