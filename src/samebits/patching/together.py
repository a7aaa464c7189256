"""Runs a batch in one forward, where that is shown to give each sample the bytes of its own.

Only a few modules pick another kernel for a batch: mostly small linears and those in float32. A
trial finds them, once for each kind of call, and from then on they alone run sample by sample.
"""

import math
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ..support import intercept
from ..support.diffusers_private import attention_backend, is_context_parallel
from ..support.nested import leaves
from ..support.peft_private import adapter_state
from ..support.torch_private import (
    SDPA_BACKENDS,
    SHARDING_WRAPPER,
    any_has_hooks,
    global_module_hooks,
    tree_map_only,
    weight_of,
)

Arguments = Mapping[str, Any]
Modules = Sequence[nn.Module]  # All of a model's, beginning with itself.
Run = Callable[[Arguments], Any]
Splits = dict[nn.Module, set[torch.Size]]  # The inputs that each module takes sample by sample.

# On a CPU, even an elementwise function can depend on an element's place, and too rarely to find.
DEVICES = ("cuda",)
# Another order of a sum changes about one 16-bit result in a thousand.
_ENOUGH_RESULTS, _MOST_PROBES = 2**17, 32
_ROWS_OF_A_STEADY_MEAN = 16  # With fewer, torch's mean sums a row in another order.


def can_try() -> bool:
    """Not where gradients, a CUDA graph or hooks on every module would take in a trial's calls."""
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
        """`whole` is the model's forward, and `apart` is that forward once for each sample."""
        if not self._busy.acquire(blocking=False):
            return apart(given)
        try:
            kind = _kind_of(modules, given)
            if kind is not None and kind not in self._found:
                self._found[kind] = _trial(modules, given, size, whole, apart)
            if (splits := self._found.get(kind)) is not None:
                arounds = {m: partial(_in_parts, size, shapes) for m, shapes in splits.items()}
                with suppress(torch.OutOfMemoryError), _around(arounds):
                    return whole(given)
                self._found[kind] = None
            return apart(given)
        finally:
            self._busy.release()


def _kind_of(modules: Modules, given: Arguments) -> Hashable | None:
    """All that picks the kernels. None if something would notice a trial, or hide its calls."""
    values = dict(leaves(given))
    device = next((x.device for x in values.values() if isinstance(x, Tensor)), None)
    if device is None or device.type not in DEVICES or is_context_parallel(modules[0]):
        return None
    inner = modules[1:]
    is_sharded = SHARDING_WRAPPER in {kind.__name__ for kind in set(map(type, inner))}
    if is_sharded or any_has_hooks(inner) or intercept.any_is_taken(inner):
        return None
    parts: list[object] = [*map(id, modules)]
    for module in inner:
        own = module.__dict__
        if type(module) is nn.Linear:
            parts += type(weight := weight_of(module)), weight.dtype
        elif "processor" in own:
            parts += type(own["processor"]), attention_backend(module)
        elif "merged_adapters" in own:
            parts.append(adapter_state(module))
    layouts = [
        (path, x.shape, x.stride(), x.dtype, x.device) if isinstance(x, Tensor) else (path, repr(x))
        for path, x in values.items()
    ]
    return *parts, *layouts, *_settings(device.type)


def _settings(device: str) -> Iterator[object]:
    backends: Any = torch.backends
    yield torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    yield torch.are_deterministic_algorithms_enabled()
    yield torch.nn.functional.scaled_dot_product_attention
    for name in SDPA_BACKENDS:
        yield getattr(backends.cuda, f"{name}_sdp_enabled")()
    if device == "cuda":
        products = backends.cuda.matmul
        yield from (products.fp32_precision, products.allow_fp16_accumulation)
        yield products.allow_bf16_reduced_precision_reduction
        yield products.allow_fp16_reduced_precision_reduction
        yield backends.cuda.preferred_blas_library()


def _trial(modules: Modules, given: Arguments, size: int, whole: Run, apart: Run) -> Splits | None:
    """On noise, since the caller's first inputs may be zeros. None if the batch still differs."""
    noise = _Noise()
    given = tree_map_only(Tensor, noise.in_place_of_states, dict(given))
    judged = [m for m in modules if not any(True for _ in m.children()) and _computes(m)]
    alone: dict[nn.Module, list[torch.Size]] = {module: [] for module in judged}
    splits: Splits = {}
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
            splits.setdefault(module, set()).add(x.shape)
        return _in_parts(size, splits.get(module, set()), call, args, kwargs)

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
    return splits if agree else None


class _Noise:
    """It leaves torch's own generators alone."""

    def __init__(self) -> None:
        self._generators: dict[torch.device, torch.Generator] = {}

    def like(self, x: Tensor) -> Tensor:
        """With x's strides, even where they overlap."""
        if x.device not in self._generators:
            self._generators[x.device] = torch.Generator(x.device).manual_seed(0)
        span = 1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True))
        values = x.new_empty(span).normal_(generator=self._generators[x.device])
        return values.as_strided(x.shape, x.stride())

    def in_place_of_states(self, x: Tensor) -> Tensor:
        """Timesteps and masks have fewer axes."""
        return self.like(x) if x.is_floating_point() and x.dim() > 2 and x.numel() else x


def _computes(module: nn.Module) -> bool:
    """Whether it may sum. An activation does not, and the last comparison covers the rest."""
    return hasattr(module, "weight")


def _is_invariant(
    module: nn.Module, x: Tensor, size: int, noise: _Noise, verdicts: dict[Hashable, bool]
) -> bool:
    weight: Any = module.weight
    if type(module).__name__.endswith("Norm"):
        return math.prod(x.shape[:-1]) >= size * _ROWS_OF_A_STEADY_MEAN
    is_plain = type(module) is nn.Linear and type(weight) is nn.Parameter
    if not (is_plain and weight.device == x.device and weight.element_size() > 1 and x.numel()):
        return False
    bias: Any = module.bias
    key = x.shape, x.stride(), x.dtype, weight.shape, weight.stride(), weight.dtype, bias is None
    if key not in verdicts:
        verdicts[key] = _probe(x, weight, bias, size, noise)
    return verdicts[key]


def _probe(x: Tensor, weight: Tensor, bias: Tensor | None, size: int, noise: _Noise) -> bool:
    """With noise for the weights too: those of a LoRA begin as zeros, and then change."""
    count = math.ceil(_ENOUGH_RESULTS / (math.prod(x.shape[:-1]) * len(weight)))
    linear = partial(
        nn.functional.linear,
        weight=noise.like(weight),
        bias=None if bias is None else noise.like(bias),
    )
    inputs = (noise.like(x) for _ in range(count))
    return count <= _MOST_PROBES and all(
        torch.equal(linear(each), _in_parts(size, {x.shape}, linear, (each,), {}))
        for each in inputs
    )


def _in_parts(
    size: int, shapes: set[torch.Size], call: Any, args: tuple[Any, ...], kwargs: Arguments
) -> Any:
    if args[0].shape not in shapes:
        return call(*args, **kwargs)
    return torch.cat([call(part) for part in args[0].chunk(size)])


@contextmanager
def _around(arounds: Mapping[nn.Module, intercept.Around]) -> Iterator[None]:
    """For this thread's calls alone."""
    owner = threading.get_ident()

    def if_own(around: intercept.Around, call: Any, args: Any, kwargs: Any) -> Any:
        is_own = threading.get_ident() == owner
        return around(call, args, kwargs) if is_own else call(*args, **kwargs)

    with ExitStack() as stack:
        for module, around in arounds.items():
            stack.enter_context(intercept.intercepted(module, partial(if_own, around)))
        yield


def _bytes_of(output: Any) -> list[Tensor]:
    """Empty if a comparison of them could prove nothing."""
    tensors = [x for _, x in leaves(output) if isinstance(x, Tensor) and x.numel()]
    if not all(x.isfinite().all() and x.min() < x.max() for x in tensors):
        return []
    return [x.flatten().view(torch.uint8) for x in tensors]
