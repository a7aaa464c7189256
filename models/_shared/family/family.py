"""How a model package describes its layers to `samebits.patch`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from . import attention, conditions
from .fusion import Fusion
from .plan import Plan, plan_of
from .steps import Counter, Timestep
from .stock_code import hold, replaced

_ROW_GATHER = "adaln-row-gather"


@dataclass(frozen=True)
class Layer:
    """A forward for one class of modules.

    Attributes:
        kind: That class, as "MODULE:CLASS".
        skips: The functions besides its forward whose work the layer does, as "MODULE:NAME".
        follows: The module's attributes and the conditions on which those functions depend, and
            the layer likewise. Stock code runs if an edit adds another.
        parts: For a module, its plan and a tensor like its input: the reason against fusing each
            part. It asks the very functions that `forward` asks.
        has_atomics: The stock forward's gradients differ from run to run.
        processor: For an attention module, the stock processor's class.
        other_processors: More that are stock, and whose attention can be made repeatable.
        no_gain: For a module's parent, why the layer gains nothing there. Such a module is swapped
            only to be repeatable, and is never biased or approximated.
    """

    kind: str
    forward: Callable[..., Any]
    skips: tuple[str, ...]
    follows: tuple[str, ...]
    fusions: tuple[Fusion, ...]
    parts: Callable[[Any, Plan, Tensor], Mapping[str, str | None]]
    has_atomics: bool = False
    processor: str | None = None
    other_processors: tuple[str, ...] = ()
    no_gain: Callable[[Any], str | None] = lambda parent: None

    @property
    def name(self) -> str:
        return self.kind.partition(":")[2]

    @property
    def code(self) -> tuple[str, ...]:
        processor = [f"{self.processor}.__call__"] if self.processor else []
        return f"{self.kind}.forward", *processor, *self.skips

    def against_stock_code(self) -> str | None:
        code = hold(self.code)
        return replaced(code) or conditions.unknown(code, self.follows)

    def unfused(self, module: Any) -> dict[str, str]:
        """By part, why stock code would run now. The whole module is the part ""."""
        plan = plan_of(module)
        reason = plan.against_layer(module)
        reasons = {"": reason} if reason else self.parts(module, plan, _like_input(module))
        return {part: reason for part, reason in reasons.items() if reason}


@dataclass(frozen=True, eq=False)
class Family:
    """A package's layers, which it exports as FAMILY.

    Attributes:
        optional: By name, the modules of the ops that only options of `patch` need.
        refused: By the name of a layer or an op, why it is not to be used.
        timestep: Where the model's forward has it.
    """

    layers: tuple[Layer, ...]
    optional: Mapping[str, Any] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    timestep: Timestep = field(default_factory=Timestep)

    @property
    def code(self) -> list[str]:
        """All that the layers stand in for. A check holds only while it stays the same."""
        native = (attention.native_code(each.processor) for each in self.layers if each.processor)
        groups = (*(layer.code for layer in self.layers), *native)
        return sorted({name for group in groups for name in group})

    @property
    def ops(self) -> set[str]:
        """Those that may be called."""
        layers = (layer for layer in self.layers if layer.name not in self.refused)
        fused = {fusion.op for layer in layers for fusion in layer.fusions}
        return (fused | self.optional.keys()) - self.refused.keys()

    def using(self, optional: Mapping[str, Any]) -> "Family":
        return replace(self, optional=optional)

    def without(self, reasons: Mapping[str, str]) -> "Family":
        return replace(self, refused={**reasons, **self.refused})

    def without_replaced(self, on_gpu: bool) -> "Family":
        """Without what no check could vouch for, such as code that was put in at run time."""
        reasons = {layer.name: layer.against_stock_code() for layer in self.layers}
        reasons |= {f.op: f.overridden(on_gpu) for layer in self.layers for f in layer.fusions}
        return self.without({name: reason for name, reason in reasons.items() if reason})

    def surroundings(
        self, modules: Mapping[str, Any], request: Any
    ) -> dict[str, Callable[..., Any]]:
        """By module name, what to call around its forward. A bad request raises ValueError."""
        if request.kind == "sol" or request.policy is not None:
            raise ValueError(
                'attention="sol" and policy= need the layout of the rows, which is not known for '
                'this model; it takes attention="int8"'
            )
        if request.steps is None:
            return {}
        found: dict[str, Callable[..., Any]] = {
            name: Counter(request.steps, request.kind, self.timestep, position)
            for name, module in modules.items()
            if (position := self.timestep.position_in(module)) is not None
        }
        if not found:
            raise ValueError("exact_steps reads the model's timestep; patch the whole model")
        return found

    def plan(
        self, layer: Layer, name: str, module: Any, parent: Any, request: Any
    ) -> tuple[Plan, str | None]:
        """A module's plan, and the reason against giving it the layer.

        `request` has the options of `patch`. A bad one raises ValueError.
        """
        plan, no_gain = Plan(name, hold(layer.code), self.refused), layer.no_gain(parent)
        if request.repeatable and layer.has_atomics:
            row_gather = self.optional[_ROW_GATHER].row_gather
            plan = replace(plan, promise="be repeatable", row_gather=row_gather)
        if layer.processor:
            others = (f"{each}.__call__" for each in layer.other_processors)
            plan = replace(plan, native=hold((*attention.native_code(layer.processor), *others)))
        is_served = layer.processor and request.kind and not no_gain
        if is_served and request.kind == "int8" and attention.head_size(module) == 64:
            is_served = False  # Such as LTX-2's audio, beside a video with heads of 128.
        if layer.processor and (request.repeatable or is_served):
            asked = request if is_served else request.only_repeatable()
            processors = layer.processor, *layer.other_processors
            plan = replace(
                plan,
                promise="be repeatable" if request.repeatable else f"run {request.kind} attention",
                attention=self._attention(asked, processors),
            )
        reason = self.refused.get(layer.name) or plan.against_layer(module)
        return plan, reason or (None if plan.promise else no_gain)

    def _attention(self, request: Any, processors: tuple[str, ...]) -> attention.Attention:
        return attention.Attention.of(self.optional, request, processors)


def _like_input(module: Any) -> Tensor:
    """An empty tensor with the dtype of the projections, or the one that autocast gives them.

    Projections that are kept in 8 bits say nothing, and offloaded ones not where they run.
    """
    weights = sorted(module.parameters(), key=lambda weight: -weight.dim())
    weight = next((w for w in weights if w.is_floating_point() and w.element_size() > 1), None)
    if weight is not None and weight.is_cuda:
        device = weight.device
    else:
        device = torch.device("cuda" if torch.is_autocast_enabled("cuda") else "cpu")
    dtype = torch.float32 if weight is None else weight.dtype
    if torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
    return torch.empty(0, dtype=dtype, device=device)
