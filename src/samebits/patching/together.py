"""Runs a batch in one forward, where that is shown to give each sample the bytes of its own.

Only a few modules pick another kernel for a batch: mostly small linears and those in float32. A
trial finds them, once for each kind of call, and from then on they alone run sample by sample.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..contract.interface import parallel_config
from ..hosts import diffusers, peft
from ..hosts.forwards import name_of
from ..hosts.torch_settings import kernel_settings
from ..replaying.plain import without_replay
from ..support import intercept
from ..support.nested import leaves
from ..support.torch_private import (
    any_has_hooks,
    global_module_hooks,
    tree_map_only,
    weight_of,
)

Arguments = Mapping[str, Any]
Modules = Sequence[nn.Module]  # All of a model's, beginning with itself.
Run = Callable[[Arguments], Any]
Shapes = frozenset[torch.Size]
Splits = dict[int, Shapes]  # By a module's index, the inputs that it takes one by one.

# On a CPU, even an elementwise function can depend on an element's place, and too rarely to find.
DEVICES = ("cuda",)
# Another order of a sum changes about one 16-bit result in a thousand.
_ENOUGH_RESULTS, _MOST_PROBES = 2**17, 32
MIN_ROWS_FOR_FIXED_SUM_ORDER = 16  # With fewer, torch's mean sums a row in another order.
_KNOWN_HOMES = ("torch.nn.modules.", "diffusers.")


def are_known(modules: Modules) -> bool:
    """Tells whether all are of classes that leave every sum to a module which a trial can judge."""
    others = {name_of(kind) for kind in set(map(type, modules))}
    others = {name for name in others if not name.startswith(_KNOWN_HOMES)}
    if others == {peft.LORA_LINEAR}:
        return all(map(peft.is_plain_lora, filter(peft.is_adapted, modules)))
    return not others


def can_try() -> bool:
    """Tells whether a trial's calls would escape autograd, CUDA graphs and global hooks."""
    is_capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return not (torch.is_grad_enabled() or is_capturing or any(global_module_hooks()))


class Together:
    """What the trials of one model have found."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Splits | None] = {}
        self._busy = threading.Lock()

    def __deepcopy__(self, memo: object) -> "Together":
        return Together()

    def run(self, modules: Modules, given: Arguments, size: int, whole: Run, apart: Run) -> Any:
        """Runs the forward `whole`, or else `apart`, which is that once for each sample."""
        if not self._busy.acquire(blocking=False):
            return apart(given)
        try:
            kind = _kind_of(modules, given)
            if kind is not None and kind not in self._found and not _has_dead_branch(modules):
                with without_replay():  # A block that it has refused would wait long for a graph.
                    self._found[kind] = _trial(modules, given, size, whole, apart)
            if (splits := self._found.get(kind)) is not None:
                arounds = {modules[i]: _InParts(size, each) for i, each in splits.items()}
                with suppress(torch.OutOfMemoryError), _around(arounds):
                    return whole(given)
                self._found[kind] = None
            return apart(given)
        finally:
            self._busy.release()


def _kind_of(modules: Modules, given: Arguments) -> Hashable | None:
    """Returns all that picks the kernels, or None if a trial would be noticed or be blind."""
    values = dict(leaves(given))
    device = next((x.device for x in values.values() if isinstance(x, Tensor)), None)
    if device is None or device.type not in DEVICES or parallel_config(modules[0]):
        return None
    inner = modules[1:]
    if any_has_hooks(inner) or intercept.any_is_taken(inner):
        return None
    parts: list[object] = [*map(id, modules)]
    for module in inner:
        own = module.__dict__
        if type(module) is nn.Linear:
            parts += type(weight := weight_of(module)), weight.dtype
        elif "processor" in own:
            parts += type(own["processor"]), diffusers.attention_backend(module)
        elif peft.MARK in own:
            parts.append(peft.adapter_state(module))
    layouts = [
        (path, x.shape, x.stride(), x.dtype, x.device) if isinstance(x, Tensor) else (path, repr(x))
        for path, x in values.items()
    ]
    return *parts, *layouts, *kernel_settings(device.type).values()


def _trial(modules: Modules, given: Arguments, size: int, whole: Run, apart: Run) -> Splits | None:
    """Finds what must run sample by sample, or returns None if the batch differs regardless.

    It runs on noise, since the caller's first inputs may be zeros.
    """
    noise = _Noise()
    given = tree_map_only(Tensor, noise.in_place_of_states, dict(given))
    judged = [m for m in modules if not any(True for _ in m.children()) and _computes(m)]
    alone: dict[nn.Module, list[torch.Size]] = {module: [] for module in judged}
    splits: dict[nn.Module, Shapes] = {}
    verdicts: dict[Hashable, bool] = {}

    def note(module: nn.Module, call: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        alone[module] += [x.shape for x in args[:1] if isinstance(x, Tensor)]
        return call(*args, **kwargs)

    def judge(module: nn.Module, call: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        x = args[0] if len(args) == 1 and not kwargs else None
        if not isinstance(x, Tensor):
            raise ValueError("the module takes more than one tensor")
        one = torch.Size([len(x) // size, *x.shape[1:]])
        is_batch = len(x) % size == 0 and one in alone[module]
        if is_batch == (x.shape in alone[module]):  # The other case is an input that all share.
            raise ValueError("the input cannot be divided among the samples")
        if is_batch and not _is_invariant(module, x, size, noise, verdicts):
            splits[module] = splits.get(module, frozenset()) | {x.shape}
        return _InParts(size, splits.get(module, frozenset()))(call, args, kwargs)

    def require_enough(call: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        result = call(*args, **kwargs)
        if sum(x.numel() for _, x in leaves(result) if isinstance(x, Tensor)) < _ENOUGH_RESULTS:
            raise ValueError("another kernel for this attention could go unnoticed")
        return result

    with _around({module: partial(note, module) for module in judged}):
        expected = _bytes_of(apart(given))
    attentions = {m: require_enough for m in modules if "processor" in vars(m)}
    try:
        with _around(attentions), _around({module: partial(judge, module) for module in judged}):
            found = _bytes_of(whole(given))
    except Exception:  # Also for too little memory, or an argument that only the samples can take.
        return None
    agree = len(found) == len(expected) > 0 and all(map(torch.equal, found, expected))
    return {i: splits[m] for i, m in enumerate(modules) if m in splits} if agree else None


def _has_dead_branch(modules: Modules) -> bool:
    """Tells whether a Linear of zeros hides from a trial what comes before it, until it learns.

    A LoRA's own does no harm, since all before it is a Linear, which `_probe` judges on noise.
    """
    tables = (getattr(m, peft.ZERO_AT_FIRST, {}) for m in modules if peft.is_adapted(m))
    harmless = {each for table in tables for each in table.values()}
    weights = (weight_of(m) for m in modules if type(m) is nn.Linear and m not in harmless)
    plain = (w for w in weights if type(w) is nn.Parameter and not w.is_meta)
    return not all(weight.view(torch.uint8).any() for weight in plain if weight.is_contiguous())


class _Noise:
    """Draws from generators of its own."""

    def __init__(self) -> None:
        self._generators: dict[torch.device, torch.Generator] = {}

    def like(self, x: Tensor) -> Tensor:
        """Draws a tensor with x's strides, even where they overlap."""
        if x.device not in self._generators:
            self._generators[x.device] = torch.Generator(x.device).manual_seed(0)
        span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        values = x.new_empty(span).normal_(generator=self._generators[x.device])
        return values.as_strided(x.shape, x.stride())

    def in_place_of_states(self, x: Tensor) -> Tensor:
        """Replaces hidden states. Timesteps and masks have fewer axes."""
        return self.like(x) if x.is_floating_point() and x.dim() > 2 and x.numel() else x


def _computes(module: nn.Module) -> bool:
    """Tells whether it may sum. An activation does not, and the last comparison has the rest."""
    return hasattr(module, "weight")


def _is_invariant(
    module: nn.Module, x: Tensor, size: int, noise: _Noise, verdicts: dict[Hashable, bool]
) -> bool:
    weight: Any = module.weight
    if type(module).__name__.endswith("Norm"):
        return math.prod(x.shape[:-1]) >= size * MIN_ROWS_FOR_FIXED_SUM_ORDER
    is_plain = type(module) is nn.Linear and type(weight) is nn.Parameter
    if not (is_plain and weight.device == x.device and weight.element_size() > 1 and x.numel()):
        return False
    bias: Any = module.bias
    key = x.shape, x.stride(), x.dtype, weight.shape, weight.stride(), weight.dtype, bias is None
    if key not in verdicts:
        verdicts[key] = _probe(x, weight, bias, size, noise)
    return verdicts[key]


def _probe(x: Tensor, weight: Tensor, bias: Tensor | None, size: int, noise: _Noise) -> bool:
    """Compares a batch with its samples, on noise for the weights too, which training changes."""
    count = math.ceil(_ENOUGH_RESULTS / (math.prod(x.shape[:-1]) * len(weight)))
    linear = partial(
        nn.functional.linear,
        weight=noise.like(weight),
        bias=None if bias is None else noise.like(bias),
    )
    inputs, in_parts = (noise.like(x) for _ in range(count)), _InParts(size, frozenset([x.shape]))
    return count <= _MOST_PROBES and all(
        torch.equal(linear(each), in_parts(linear, (each,), {})) for each in inputs
    )


@dataclass(frozen=True)
class _InParts:
    """Makes a call once for each of `size` samples, if its input has one of the shapes."""

    size: int
    shapes: Shapes

    def __call__(self, call: Any, args: tuple[Any, ...], kwargs: Arguments) -> Any:
        if args[0].shape not in self.shapes:
            return call(*args, **kwargs)
        return torch.cat([call(part) for part in args[0].chunk(self.size)])


@contextmanager
def _around(arounds: Mapping[nn.Module, intercept.Around]) -> Iterator[None]:
    """Intercepts this thread's calls of the modules. A graph can repeat only `_InParts`."""
    owner = threading.get_ident()

    def if_own(around: intercept.Around, call: Any, args: Any, kwargs: Any) -> Any:
        is_own = threading.get_ident() == owner
        return around(call, args, kwargs) if is_own else call(*args, **kwargs)

    with ExitStack() as stack:
        for module, around in arounds.items():
            effect = around if isinstance(around, _InParts) else None
            stack.enter_context(intercept.intercepted(module, partial(if_own, around), effect))
        yield


def _bytes_of(output: Any) -> list[Tensor]:
    """Returns those of each tensor, or nothing if comparing them could prove nothing."""
    tensors = [x for _, x in leaves(output) if isinstance(x, Tensor) and x.numel()]
    if not all(x.isfinite().all() and x.min() < x.max() for x in tensors):
        return []
    return [x.flatten().view(torch.uint8) for x in tensors]
