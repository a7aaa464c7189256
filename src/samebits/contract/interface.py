"""What a model package tells `samebits.patch`, and what its layers get in return.

A layer is a function of a module, a `Call` and the arguments of the module's forward. The `Call`
holds all that was decided for it, so its steps look only at their tensors.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

INTERFACE = 2  # Raised when packages must be rewritten for the engine.

LINEAR = "torch.nn.modules.linear:Linear"
PARALLEL_CONFIG = "_parallel_config"

Weights = tuple[Tensor | None, Tensor | None]  # A weight and a bias.


class Fusion(NamedTuple):
    """An op, and the ATen kernels whose work it does, each as "NAME.OVERLOAD"."""

    op: str
    kernels: tuple[str, ...]


SDPA = Fusion("attention", ("scaled_dot_product_attention",))


class Adapted(NamedTuple):
    """A LoRA layer that does nothing but add `up(down(x)) * scaling` to its base, for each adapter.

    Attributes:
        base: A plain Linear, as each `down` and `up` is.
        adapters: Each one's `down`, `up` and `scaling`, in the order of the sum.
        cast: Gives x the dtype for a `down`. The next adapter gets that x.
    """

    base: Any
    adapters: Sequence[tuple[Any, Any, float]]
    cast: Callable[[Tensor, Any], Tensor]


class Call(NamedTuple):
    """What one call of a layer may do.

    Attributes:
        ops: The modules of the package's ops, by name.
        refused: By whether a tensor is on CUDA, the ops that must not run, and why.
        unskippable: The parts that must be called as modules, and why.
        load_weights: Fetches a part's weights to a tensor's device. None if they are in place.
        is_native: The stock processor would simply call torch's SDPA.
        attention: What `patch` was asked to run in place of the model's own attention.
        repeatable: Every gradient must be the same on every run.
        adapted: The LoRA layers that stand in the place of Linears, and may be skipped like them.
        layer_of: Gives a submodule's layer and its `Call`, if a call would run nothing else.
        announce: Gets the arguments of each plan of a convolution first, to make room for it.
        beside: None, unless another layer has called this one. That one takes the last projections
            unfinished, and these are projections of its own, which may share a launch.
    """

    ops: Mapping[str, Any]
    refused: Mapping[bool, Mapping[str, str]]
    unskippable: Mapping[nn.Module, str]
    load_weights: Callable[[nn.Module, Tensor], Weights] | None = None
    is_native: bool = False
    attention: Callable[..., Tensor] | None = None
    repeatable: bool = False
    adapted: Mapping[nn.Module, Adapted] | None = None
    layer_of: Callable[[Any], tuple[Callable[..., Any], "Call"] | None] | None = None
    announce: Callable[..., None] | None = None
    beside: Sequence[Any] | None = None


class Part(Protocol):
    """Work that a layer gives to an op. `kind` is the class of the module that it then skips."""

    @property
    def kind(self) -> str | None: ...

    @property
    def fusions(self) -> tuple[Fusion, ...]: ...

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        """Tells the report why stock code would run for `owner`'s part, on an input like x."""


@dataclass(frozen=True, eq=False)
class Layer:
    """A forward for one class of modules. Classes and functions are named as "MODULE:NAME".

    Attributes:
        forward: It returns NotImplemented to leave a call to the stock forward.
        parts: By the path of the module that each skips, or else by a name for the report. A name
            that starts with "*" stands for every module of its kind, at any depth.
        calls: The stock code's helpers that the layer calls too, so they may change freely.
        has_atomics: The stock forward's gradients differ from run to run.
        processors: For an attention module, the stock processors whose work the layer does.
        other_processors: More that are stock, and whose attention can be made repeatable.
        no_gain: For a module's parent, why the layer gains nothing there. Such a module is swapped
            only to be repeatable, and is never biased or approximated.
    """

    kind: str
    forward: Callable[..., Any]
    parts: Mapping[str, Part]
    calls: tuple[str, ...] = ()
    has_atomics: bool = False
    processors: tuple[str, ...] = ()
    other_processors: tuple[str, ...] = ()
    no_gain: Callable[[nn.Module], str | None] | None = None

    @property
    def name(self) -> str:
        return self.kind.partition(":")[2]

    @property
    def fusions(self) -> list[Fusion]:
        attention = [SDPA] if self.processors else []
        return [*attention, *(fusion for part in self.parts.values() for fusion in part.fusions)]


class StepCount(Protocol):
    """Counts the denoising steps of each request. The first `exact` ones are not approximated."""

    @property
    def exact(self) -> int: ...

    def advance(self, progress: float) -> int:
        """Returns the index of the step. `progress` rises from one step to the next."""


@dataclass(frozen=True)
class Request:
    """The attention that `patch` was asked for, in one module.

    Attributes:
        kind: "exact", "int8" or "sol". None where the model keeps its own.
        options: More keyword arguments for that attention's function.
        temporal_bias: The fields that were given for it, or None if there is no such bias.
        is_followed: The module lies inside a model whose calls its family follows.
    """

    kind: str | None = None
    policy: Any = None
    options: Mapping[str, Any] = field(default_factory=dict)
    repeatable: bool = False
    temporal_bias: Mapping[str, Any] | None = None
    steps: StepCount | None = None
    exact_blocks: tuple[int, ...] = ()
    is_followed: bool = False

    @property
    def changes_attention(self) -> bool:
        """Tells whether it has an approximation or a fixed bias."""
        return self.kind not in (None, "exact") or self.policy is not None

    def exactly(self) -> "Request":
        """Returns it for a step or a block that is not approximated, which keeps any bias."""
        shared = {name: value for name, value in self.options.items() if name == "portable"}
        return replace(self, kind="exact", options=shared, steps=None)


class Attention(Protocol):
    """An attention that a package has made for a `Request`, on (B, heads, N, head size)."""

    @property
    def head_sizes(self) -> tuple[int, ...]: ...

    def why_not(self, v: Tensor, mask: Tensor | None) -> str | None: ...

    def __call__(
        self,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        mask: Tensor | None,
        *,
        seen: Tensor | None = None,
        scale: float | None = None,
        context: Any = None,
    ) -> Tensor:
        """Attends. Nothing reads the output of a row that is not `seen`. `context` is a layer's."""


class Wrapper:
    """Runs around a module's forward, where a layer runs in its place. It holds no module.

    Attributes:
        last_call: For the report, what its last call did, if that can vary.
    """

    last_call: str | None = None
    steps: StepCount | None = None

    def __call__(
        self, module: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        return forward(*args, **kwargs)


class Timestep(NamedTuple):
    """The argument of a model's forward that has it, and whether it rises during a denoising."""

    name: str = "timestep"
    rises: bool = False


@dataclass(frozen=True, eq=False)
class Family:
    """A package's layers, which it exports as FAMILY.

    Attributes:
        required: By name, the modules of the ops in `kernel-depends`.
        stock: The content of its stock.json.
        attention: Makes the attention for a request. A bad one raises ValueError.
        follow: For a model whose attention depends on each call. Given a module and its request, it
            returns the wrappers for that module and those in it, by their paths.
        optional: By name, the modules of the ops that only options of `patch` need.
        refused: By the name of a layer or an op, why it is not to be used.
    """

    layers: tuple[Layer, ...]
    required: Mapping[str, ModuleType]
    stock: Mapping[str, Any]
    attention: Callable[["Family", Request], Attention]
    timestep: Timestep
    follow: Callable[["Family", nn.Module, Request], Mapping[str, Wrapper]] | None = None
    optional: Mapping[str, ModuleType] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=dict)
    interface: int = INTERFACE

    @property
    def ops(self) -> set[str]:
        """Names those that may be called."""
        layers = (layer for layer in self.layers if layer.name not in self.refused)
        fused = {fusion.op for layer in layers for fusion in layer.fusions}
        return ((fused & self.required.keys()) | self.optional.keys()) - self.refused.keys()

    def using(self, optional: Mapping[str, ModuleType]) -> "Family":
        return replace(self, optional=optional)

    def without(self, reasons: Mapping[str, str]) -> "Family":
        return replace(self, refused={**reasons, **self.refused})


def layers_in(module: ModuleType) -> tuple[Layer, ...]:
    """Finds the layers among a module's names. Each is a class whose forward describes it."""
    forwards = (getattr(value, "forward", None) for value in vars(module).values())
    return tuple(forward.layer for forward in forwards if forward and hasattr(forward, "layer"))


def parallel_config(holder: Any) -> Any:
    """Returns a model's or a processor's, which is None without context parallelism."""
    return getattr(holder, PARALLEL_CONFIG, None)


def head_size(attention: Any) -> int:
    """Returns that of one of diffusers' attention modules. The generic one has no `head_dim`."""
    size: int = getattr(attention, "head_dim", None) or attention.inner_dim // attention.heads
    return size
