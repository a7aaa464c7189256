"""`batch_invariant=True`: a model's forward runs once for each sample of its batch.

Whichever kernel torch picks for a shape, each sample then meets the one that it would meet alone.
together.py has a faster way for most calls that need no gradient.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..contract.interface import Wrapper
from ..errors import SamebitsError
from ..formats.model import Batch
from ..hosts import diffusers
from ..hosts.forwards import parameters_of
from ..support.nested import leaves
from ..support.torch_private import modules_of
from .attention import Requirement
from .choosing import Asked, Choice
from .foreign_code import State, first_change, foreign_code, state_of, stateful_wrapper
from .forward_wrappers import counts_steps, wrappers_of
from .matching import classes_of
from .target import Target
from .together import Arguments, Modules, Run, Together, are_known, can_try

_RESULT = "return"  # Among a batch's tensors: each list in the result holds tensors of the batch.
_PLAIN = (bool, int, float, str, type(None))
_state_of, _first_change = map(torch.compiler.disable, (state_of, first_change))


def add_splits(
    choice: Choice,
    target: Target,
    asked: Mapping[str, Asked],
    known_batches: Callable[[], Mapping[str, Batch]],
) -> None:
    """Gives each whole model that is to be batch-invariant its wrapper, or raises."""
    wanted = {c: [n for n, o in a.options.items() if o.batch_invariant] for c, a in asked.items()}
    known = known_batches() if any(wanted.values()) else {}
    for component, names in wanted.items():
        modules = target.modules(component)
        models = {
            name: known[kind]
            for name in names
            for kind, base in classes_of(modules[name]).items()
            if kind in known and base.forward is type(modules[name]).forward
        }
        is_asked_now = asked[component].is_new or "batch_invariant" in asked[component].named
        if component in names and is_asked_now and not models:
            listed = ", ".join(sorted(kind.partition(":")[2] for kind in known))
            raise SamebitsError(
                f"{component or target.title} cannot be batch-invariant: samebits knows the "
                f"samples only in the forward of a {listed}. Patch such a model alone, or give "
                "this one [batches] in model.toml"
            )
        for name, batch in models.items():
            split = SampleBySample(name, modules[name], batch)
            if reason := _why_not_apart(list(modules[name].modules())):
                raise SamebitsError(split.requirement.refusal(reason))
            choice.wrappers.setdefault(name, []).append(split)


def is_batch_invariant(module: Any) -> bool:
    return any(isinstance(wrapper, SampleBySample) for wrapper in wrappers_of(module))


def _why_not_apart(modules: Modules) -> str | None:
    """Says what would make one sample's bytes depend on those before it."""
    for hook in diffusers.stateful(modules):
        return f"the hook {hook} keeps state between calls; call disable_cache()"
    for module in modules:
        if isinstance(module, torch.nn.Dropout) and module.training and module.p:
            name = next(name for name, each in modules[0].named_modules() if each is module)
            return f"{name} drops values at random; call eval(), or set its p to 0"
    return None


class SampleBySample(Wrapper):
    """Wraps the forward of a model, whose arguments `batch` describes."""

    def __init__(self, name: str, model: Any, batch: Batch) -> None:
        self.requirement, self.batch = Requirement(name, "be batch-invariant"), batch
        self._parameters = parameters_of(model)
        self._model, self._together = weakref.ref(model), Together()

    def __deepcopy__(self, memo: dict[int, Any]) -> "SampleBySample":
        model = self._model()
        duplicate = SampleBySample(self.requirement.name, memo.get(id(model), model), self.batch)
        duplicate._parameters = self._parameters
        return duplicate

    def __call__(
        self, model: Any, forward: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        given = dict(zip(self._parameters, args, strict=False)) | kwargs
        listed = (*self.batch.tensors, *self.batch.lists)
        first = given.get(next(name for name in (*self._parameters[:1], *listed) if name in listed))
        if first is None or len(args) > len(self._parameters):
            reason = "this call does not name the arguments as the stock forward does; use keywords"
            raise RuntimeError(self.requirement.refusal(reason))
        if len(first) <= 1:
            return forward(*args, **kwargs)
        size, is_eager = len(first), not torch.compiler.is_compiling()
        modules = modules_of(model) if is_eager else list(model.modules())
        self.requirement.raise_if_required(_why_not_apart(modules))
        foreign = self._foreign_code(modules) if is_eager or self._has_foreign_code() else []

        def whole(values: Arguments) -> Any:
            by_place = [values[name] for name in self._parameters[: len(args)]]
            return forward(*by_place, **{name: values[name] for name in kwargs})

        def apart(values: Arguments) -> Any:
            parts = {name: self._split(name, value, size) for name, value in values.items()}
            samples = [{name: each[i] for name, each in parts.items()} for i in range(size)]
            if foreign:
                return self._join(self._watched(foreign, whole, samples))
            return self._join([whole(sample) for sample in samples])

        if is_eager and not foreign and self._may_run_together(modules, given):
            return self._together.run(modules, given, size, whole, apart)
        return apart(given)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _foreign_code(self, modules: Modules) -> list[Any]:
        """Lists the code whose state must be watched. Raises for what cannot be watched."""
        if name := stateful_wrapper(modules[0]):
            self.requirement.raise_if_required(
                f"{name} has wrapped its forward since, and may keep state between calls; "
                "remove it, or patch again to run each sample through it"
            )
        return foreign_code(modules)

    @torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
    def _has_foreign_code(self) -> bool:
        """Spares the graph of a model that has none a break."""
        model: Any = self._model()
        return bool(stateful_wrapper(model) or foreign_code(modules_of(model)))

    def _watched(self, code: list[Any], run: Run, samples: Sequence[Arguments]) -> list[Any]:
        """Runs each sample, and raises if the state that the code reaches has changed."""
        before, first = _state_of(code), run(samples[0])
        settled = _state_of(code)
        self._require_unchanged(before, settled, but_flags=True)
        if change := _first_change(before, settled):  # The flag must not have mattered.
            pairs = zip(leaves(first), leaves(run(samples[0])), strict=False)
            if not all(a.equal(b) for (_, a), (_, b) in pairs if isinstance(a, Tensor)):
                self.requirement.raise_if_required(f"{change}, and with it the result")
            self._require_unchanged(settled, _state_of(code))
        others = [run(sample) for sample in samples[1:]]
        self._require_unchanged(settled, _state_of(code))
        return [first, *others]

    def _require_unchanged(self, before: State, after: State, but_flags: bool = False) -> None:
        if change := _first_change(before, after, but_flags=but_flags):
            self.requirement.raise_if_required(
                f"{change} in each call, which the next sample could see; turn that off"
            )

    def _may_run_together(self, modules: Modules, given: Arguments) -> bool:
        """Rules out attention that changes between steps, and samples with their own positions."""
        if not self.batch.together or counts_steps(modules[0]) or not can_try():
            return False
        stacks = (given.get(name) for name in self.batch.matrices)
        are_alike = all((x == x[0]).all() for x in stacks if isinstance(x, Tensor) and x.dim() == 3)
        return are_alike and are_known(modules)

    def _split(self, name: str, value: Any, size: int) -> Sequence[Any]:
        if name in self.batch.lists and isinstance(value, list | tuple) and len(value) == size:
            return [value[i : i + 1] for i in range(size)]
        is_stack = name in self.batch.matrices and getattr(value, "ndim", 0) == 3
        if is_stack or name in self.batch.tensors:
            return self._parts(name, value, size)
        if name not in (*self.batch.shared, *self.batch.matrices):
            for path, leaf in leaves(value, name):
                if not isinstance(leaf, _PLAIN):
                    reason = f"it is not known whether {path} has a part for each sample"
                    raise RuntimeError(self.requirement.refusal(reason))
        return [value] * size

    def _parts(self, path: str, value: Any, size: int) -> Sequence[Any]:
        """Splits every tensor in it by the first axis. One that has a single part serves all."""
        if isinstance(value, Mapping):
            parts = {
                key: [each] * size
                if key == diffusers.SDPA_MASK and _serves_all(each, size)
                else self._parts(f"{path}[{key!r}]", each, size)
                for key, each in value.items()
            }
            return [{key: each[i] for key, each in parts.items()} for i in range(size)]
        if isinstance(value, list | tuple):
            items = [self._parts(f"{path}[{i}]", each, size) for i, each in enumerate(value)]
            return [type(value)([each[i] for each in items]) for i in range(size)]
        if isinstance(value, _PLAIN) or (
            isinstance(value, Tensor) and value.shape[:1] in ((), (1,))
        ):
            return [value] * size
        if not isinstance(value, Tensor) or len(value) != size:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise RuntimeError(
                self.requirement.refusal(f"{path} is {found}; expected {size} samples")
            )
        # Copies, since kernels are also picked by a tensor's alignment.
        return [part.clone() for part in value.split(1)]

    def _join(self, outputs: Sequence[Any]) -> Any:
        """Joins the samples' outputs. A list among them usually has an item for each sample."""
        first = outputs[0]
        if isinstance(first, list) and _RESULT in self.batch.tensors:
            return [self._join(each) for each in zip(*outputs, strict=True)]
        if isinstance(first, Tensor | list) and any(len(each) != 1 for each in outputs):
            self.requirement.raise_if_required(
                f"it returns {max(map(len, outputs))} results for one sample, so it holds a "
                "setting for each sample outside its arguments; use one setting for all"
            )
        if isinstance(first, Tensor):
            return torch.cat(list(outputs))
        if isinstance(first, Mapping):
            return type(first)(
                **{key: self._join([each[key] for each in outputs]) for key in first}
            )
        if isinstance(first, tuple):
            return tuple([self._join(each) for each in zip(*outputs, strict=True)])
        if isinstance(first, list):
            return [item for each in outputs for item in each]
        if first is None:
            return None
        raise RuntimeError(
            self.requirement.refusal(f"it returns a {type(first).__name__} for a whole batch")
        )


def _serves_all(mask: Any, size: int) -> bool:
    """Tells whether a mask for SDPA lacks the axis of the samples, which only (B, keys) adds."""
    return isinstance(mask, Tensor) and mask.dim() < 4 and (mask.dim(), len(mask)) != (2, size)
