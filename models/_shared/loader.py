"""Makes a package's layers and its FAMILY, and runs a layer that `kernels.kernelize` has put in."""

import inspect
import json
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import MethodType, ModuleType
from typing import Any

import torch
from kernels import get_kernel_dep
from torch import nn

from .guards import Guards, methods_of
from .interface import Call, Family, Layer, Part, Timestep, layers_in
from .requested import RequestedAttention

_PACKAGE = Path(__file__).parents[1]
_ops: dict[str, ModuleType] = {}
_guards: dict[str, Guards] = {}
_forwards: list[Callable[..., Any]] = []
_CALL = Call(_ops, {False: {}, True: {}}, {})


def layer(
    home: str, parts: Mapping[str, Part], **more: Any
) -> Callable[[Callable[..., Any]], type[nn.Module]]:
    """Turns a function into a layer for the class of its name in the module `home`.

    `parts` and the other keywords are the fields of `Layer`.
    """

    def make(function: Callable[..., Any]) -> type[nn.Module]:
        name = function.__name__
        kind = f"{home}:{name}"

        def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
            stock = getattr(sys.modules[home], name)
            call = _guards[kind].examine(self, stock, _CALL, torch.compiler.is_compiling())
            out = NotImplemented if isinstance(call, str) else function(self, call, *args, **kwargs)
            return type(self).forward(self, *args, **kwargs) if out is NotImplemented else out

        module, _, *arguments = inspect.signature(function).parameters.values()
        vars(forward).update(
            __signature__=inspect.Signature([module, *arguments]),
            layer=Layer(kind, function, parts, **more),
        )
        _forwards.append(forward)
        members = {"forward": forward, "has_backward": True, "can_torch_compile": True}
        return type(name, (nn.Module,), members | {"__module__": function.__module__})

    return make


def _has_a_layer(module: Any) -> bool:
    method = module.forward
    return (
        isinstance(method, MethodType)
        and method.__self__ is module
        and method.__func__ in _forwards
    )


def family_of(layers: ModuleType, **more: Any) -> Family:
    """Loads the ops in `kernel-depends`, and describes the layers in a module to `patch`.

    The keywords are the fields of `Family`.
    """
    for entry in json.loads((_PACKAGE / "metadata.json").read_bytes())["kernel-depends"]:
        _ops[entry["repo-id"].partition("/")[2]] = get_kernel_dep(entry["repo-id"])
    found, stock = layers_in(layers), json.loads((_PACKAGE / "stock.json").read_bytes())
    _guards.update(
        {each.kind: Guards(each, methods_of(stock, each), _has_a_layer) for each in found}
    )
    usual: dict[str, Any] = {"attention": RequestedAttention.of, "timestep": Timestep()}
    return Family(found, _ops, stock, **usual | more)
