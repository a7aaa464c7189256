"""Decides which of a network's modules its layer may do the work of.

One layer stands in for a whole decoder or encoder, so that the maps need not return to stock's
layout between blocks. It calls any block that has a hook or an unknown module in it, as stock does.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from ..guards import UNKNOWN_CLASS, has_class_forward
from ..interface import Call, Fusion, Weights
from ..tensors import PLAIN, why_not_op
from .maps import Maps

_LIBRARIES = ("torch.nn.modules.", "diffusers.")


@dataclass(frozen=True)
class Inlined:
    """A class of modules whose work a layer does wherever they are, as a part of that layer.

    Attributes:
        obstacle: Says why a module's settings rule that out.
        kernels: The ATen kernels that it runs.
        fusions: The ops that it may run. `Network` puts first the one that the layer is built on.
    """

    kind: str
    obstacle: Callable[[Any], str | None] = lambda module: None
    kernels: tuple[str, ...] = ()
    fusions: tuple[Fusion, ...] = ()

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        if torch.is_autocast_enabled(x.device.type):
            return "autocast is on"
        if reason := call.unskippable.get(module) or call.refused[x.is_cuda].get(self.op):
            return reason
        if is_wrapped(module) and not all(map(is_wrapped, filter(_has_weights, module.modules()))):
            return "its offloading hook moves the weights of the modules in it"
        for weight in module.parameters(recurse=False):
            # A tensor that samebits has placed gives each op its plain value.
            if type(weight) not in PLAIN and not type(weight).__module__.startswith("samebits."):
                return "its weight is of a subclass"
            if weight.dtype != x.dtype:
                return f"its weight is {weight.dtype}, beside activations in {x.dtype}"
        inside = list(module.children())
        # One that has lists of blocks calls whichever of them it must.
        if not any(isinstance(each, nn.ModuleList) for each in inside):
            for each in inside:
                if call.unskippable.get(each) == UNKNOWN_CLASS:
                    kind = f"{type(each).__module__}.{type(each).__name__}"
                    return f"it holds a {kind}, which the layer does not know"
        return self.obstacle(module)

    @property
    def op(self) -> str:
        return self.fusions[0].op


class Network:
    """The classes that a layer knows, and the op that it is built on."""

    def __init__(self, op: str, *known: Inlined) -> None:
        self._op = op
        self.parts = {
            f"*{each.kind.partition(':')[2]}": replace(
                each, fusions=(Fusion(op, (*each.kernels, "add.Tensor")), *each.fusions)
            )
            for each in known
        }

    def runs(self, call: Call, network: Any, x: Tensor) -> bool:
        """Tells whether the layer takes this call at all."""
        if torch.compiler.is_compiling() or why_not_op(call, self._op, x) or not x.numel():
            return False
        tensors = (x, *network.parameters()) if torch.is_grad_enabled() else ()
        is_recorded = any(each.requires_grad for each in tensors)
        return not (is_recorded or torch.is_autocast_enabled(x.device.type))

    def enters(self, call: Call, module: Any, x: Maps, *endings: str) -> bool:
        """Tells whether it may skip a module's own forward. Its class's name has such an ending."""
        name = type(module).__name__
        part = self.parts.get(f"*{name}") if name.endswith(endings or "") else None
        return bool(part and x.is_regular and not part.why_not(call, None, module, x.values))

    def inlines(self, call: Call, module: Any, x: Maps, *endings: str) -> bool:
        """Tells whether it may skip every module in that one too."""
        if not self.enters(call, module, x, *endings):
            return False
        return all(self.inlines(call, each, x) for each in module.children())


def weights_of(call: Call, module: Any, x: Tensor) -> Weights:
    """Returns a module's weight and bias, through any hooks that offload them."""
    if call.load_weights and is_wrapped(module):
        return call.load_weights(module, x)
    return module.weight, module.bias


def has_classes(block: Any, **endings: str) -> bool:
    """Tells whether the name of each of these attributes' classes has its ending.

    peft's layers have the names of torch's, so the class must be torch's or diffusers' too.
    """
    kinds = ((type(getattr(block, name)), ending) for name, ending in endings.items())
    return all(
        kind.__name__.endswith(ending) and kind.__module__.startswith(_LIBRARIES)
        for kind, ending in kinds
    )


def is_wrapped(module: nn.Module) -> bool:
    return "forward" in vars(module) and not has_class_forward(module)


def _has_weights(module: nn.Module) -> bool:
    return next(module.parameters(recurse=False), None) is not None


SILU = Inlined("torch.nn.modules.activation:SiLU", kernels=("silu",))
IDENTITY = Inlined("torch.nn.modules.linear:Identity")
DROPOUT = Inlined(
    "torch.nn.modules.dropout:Dropout",
    lambda dropout: "it drops values" if dropout.training and dropout.p else None,
)
