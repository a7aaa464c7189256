"""Binds a layer to a module, and runs it.

All that stays the same is settled here, at `patch`. What users can change is checked once, when the
module is called, and the layer gets the verdict as its `Call`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pickle import PicklingError
from typing import Any

import torch
from torch import nn

from ..contract.guards import (
    AROUND_A_FORWARD,
    CUSTOM_PROCESSOR,
    GLOBAL_HOOKS,
    WRAPPED,
    Guards,
    also_refusing,
    methods_of,
    why_not_under_modes,
)
from ..contract.interface import Call, Family, Layer, parallel_config
from ..hosts import diffusers, forwards
from ..replaying.state import ATTRIBUTE as REPLAY
from ..stock.comparing import compare
from ..stock.snapshot import FunctionSnapshot
from ..support.torch_private import in_backward
from ..support.weak_methods import has_only
from .adapters import through_adapters
from .attention import AskedAttention, Redirection, Requirement
from .convolutions import announce, forward_of
from .options import Options
from .steps import is_exact_step

ATTRIBUTE = "_samebits_binding"
UNDER_A_MODE = "_samebits_mode"  # The reason for which its last forward ran as stock code.


@dataclass(frozen=True, eq=False)
class BoundLayer:
    """What all the modules of one class share.

    Attributes:
        stock: That class.
        functions: Those that the layer stands in for.
        differences: How their source departs from what was proved.
        native: For an attention module, the code by which stock reaches torch's SDPA.
        call: What the layer may do while nothing stands in its way.
        run: Runs the layer's forward.
    """

    layer: Layer
    stock: type[nn.Module]
    functions: FunctionSnapshot
    differences: tuple[str, ...]
    guards: Guards
    native: FunctionSnapshot | None
    call: Call
    run: Callable[..., Any]

    @classmethod
    def of(cls, family: Family, layer: Layer, stock: type[nn.Module]) -> "BoundLayer":
        native = [name for each in layer.processors[:1] for name in diffusers.native_code(each)]
        native += [f"{each}.__call__" for each in layer.other_processors]
        ops, refused = {**family.required, **family.optional}, dict(family.refused)
        call = Call(ops, {False: refused, True: refused}, {})
        return cls(
            layer,
            stock,
            *compare(family, layer),
            Guards(layer, methods_of(family.stock, layer), has_a_layer),
            FunctionSnapshot(native) if native else None,
            call._replace(is_native=True, layer_of=layer_of, announce=announce),
            forward_of(layer),
        )


@dataclass(frozen=True, eq=False)
class Binding:
    """What `patch` leaves on a module. It holds no module and no state, so copies share it."""

    bound: BoundLayer
    options: Options
    call: Call
    requirement: Requirement | None = None
    attention: AskedAttention | None = None

    def examine(self, module: Any) -> Call | str:
        """Returns what the layer may do in a call now, or why the stock forward must run."""
        bound, is_compiling = self.bound, torch.compiler.is_compiling()
        call = bound.functions.why_changed(is_compiling) or bound.guards.examine(
            module, bound.stock, self.call, is_compiling
        )
        if isinstance(call, str):
            if self.attention is None or self.call.repeatable or call != why_not_under_modes():
                return call
            # The layer carries the attention that was asked for, and leaves the rest to torch.
            refused = dict.fromkeys(self.call.ops, call)
            call = self.call._replace(refused={False: refused, True: refused})
        if call.unskippable and not is_compiling:
            call = _through_offloading(through_adapters(call))
        if bound.native is None:
            return call
        reason = bound.native.why_changed(is_compiling) or diffusers.why_not_native(
            module.processor
        )
        if self.attention is not None:
            if obstacle := self.attention.why_not(module, reason):
                return obstacle
            if self.attention.follows_steps and is_exact_step():
                call = call._replace(attention=None)
        return call if reason is None else call._replace(is_native=False)

    def why_not_native(self, module: Any) -> str | None:
        """Says why an attention module's processor would not simply call torch's SDPA."""
        assert self.bound.native is not None
        reason = self.bound.native.why_changed(torch.compiler.is_compiling())
        return reason or diffusers.why_not_native(module.processor)

    def run_stock(
        self, module: Any, reason: str | None, args: tuple[Any, ...], kwargs: Mapping[str, Any]
    ) -> Any:
        """Runs the class's forward, with any attention that was asked for, or raises.

        `reason` is None if the layer itself has left the call to that forward.
        """
        attention, stock = self.attention, type(module).forward
        if self.requirement is not None and (attention is None or reason != CUSTOM_PROCESSOR):
            self.requirement.raise_if_required(reason)
        if attention is None or (attention.follows_steps and is_exact_step()):
            return stock(module, *args, **kwargs)
        reason = self.why_not_native(module)
        if parallel_config(module.processor) is not None:
            reason = reason or "this call runs the stock processor, and context parallelism is on"
        attention.requirement.raise_if_required(attention.why_not(module, reason) or reason)
        with Redirection(attention, also_refusing(self.call, self.bound.guards.replaced_kernels())):
            return stock(module, *args, **kwargs)

    def without_options(self) -> "Binding":
        return replace(
            self, options=Options(), call=self.bound.call, requirement=None, attention=None
        )

    def __deepcopy__(self, memo: object) -> "Binding":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles as None, unless the model would silently lose its attention with its layers."""
        if self.attention is None:
            return type(None), ()
        raise PicklingError(
            f"{self.attention.requirement.name or 'the model'} runs samebits' attention, which a "
            "pickle would lose; save the state dict, or unpatch the model first"
        )


def forward(self: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Runs a module's graph or its layer. It is the forward of every module that has either."""
    if not torch.compiler.is_compiling() and (replay := self.__dict__.get(REPLAY)) is not None:
        out = replay(self, args, kwargs)
        if out is not NotImplemented:
            return out
    binding: Binding | None = getattr(self, ATTRIBUTE, None)
    if binding is None:
        return type(self).forward(self, *args, **kwargs)
    call = binding.examine(self)
    if UNDER_A_MODE in self.__dict__ or isinstance(call, str):
        call = _as_in_the_forward(self, call)
    if isinstance(call, str):
        return binding.run_stock(self, call, args, kwargs)
    out = binding.bound.run(self, call, *args, **kwargs)
    return binding.run_stock(self, None, args, kwargs) if out is NotImplemented else out


has_a_layer = partial(has_only, forward)


def layer_of(module: Any) -> tuple[Callable[..., Any], Call] | None:
    """Returns a module's layer and its `Call`, if calling the module would run nothing else."""
    own = getattr(module, "__dict__", {})
    binding = own.get(ATTRIBUTE)
    if binding is None or type(module) is not binding.bound.stock or UNDER_A_MODE in own:
        return None
    if any(map(own.get, AROUND_A_FORWARD)) or any(GLOBAL_HOOKS) or not has_a_layer(module):
        return None
    call = binding.examine(module)
    return None if isinstance(call, str) else (binding.bound.run, call)


def _as_in_the_forward(module: Any, call: Call | str) -> Call | str:
    """Makes a checkpoint run stock code again, if a mode that has ended since made it do so."""
    if torch.compiler.is_compiling():
        return call
    if in_backward():
        reason: str | None = vars(module).get(UNDER_A_MODE)
        return reason or call
    if isinstance(call, str) and call == why_not_under_modes():
        vars(module)[UNDER_A_MODE] = call
    else:
        vars(module).pop(UNDER_A_MODE, None)
    return call


def binding_of(module: Any) -> Binding | None:
    binding: Binding | None = vars(module).get(ATTRIBUTE)
    return binding


def _through_offloading(call: Call) -> Call:
    """Lets a step read a part's weights through hooks that only move those."""
    left = {
        part: reason
        for part, reason in call.unskippable.items()
        if reason != WRAPPED or not forwards.is_offloaded(part, forward)
    }
    return call._replace(unskippable=left, load_weights=forwards.load_weights)
