"""`batch_invariant=True`: a model's forward runs once for each sample of its batch.

Whichever kernel torch picks for a shape, each sample then meets the one that it would meet alone.
together.py has a faster way for most calls that need no gradient.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..formats.model import Batch
from ..support.nested import leaves
from ..support.torch_private import modules_of
from .diffusers_hooks import stateful
from .surroundings import counts_steps
from .together import Arguments, Modules, Together, can_try

_PLAIN = (bool, int, float, str, type(None))


def against_modules(modules: Modules) -> str | None:
    """What would make one sample's bytes depend on those before it."""
    for hook in stateful(modules):
        return f"the hook {hook} keeps state between calls; call disable_cache()"
    for module in modules:
        if isinstance(module, torch.nn.Dropout) and module.training and module.p:
            name = next(name for name, each in modules[0].named_modules() if each is module)
            return f"{name} drops values at random; call eval(), or set its p to 0"
    return None


@dataclass(frozen=True, eq=False)
class SampleBySample:
    """Surrounds the forward of `model`, whose arguments `batch` describes."""

    name: str
    model: Any
    batch: Batch
    parameters: tuple[str, ...]
    together: Together = field(default_factory=Together)

    @classmethod
    def of(cls, name: str, model: Any, batch: Batch) -> "SampleBySample":
        _, *parameters = inspect.signature(type(model).forward).parameters
        return cls(name, model, batch, tuple(parameters))

    def __call__(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.parameters, args, strict=False)) | kwargs
        first = given.get(self.parameters[0])
        if first is None or len(first) <= 1 or len(args) > len(self.parameters):
            return forward(*args, **kwargs)
        size, is_eager = len(first), not torch.compiler.is_compiling()
        modules = modules_of(self.model) if is_eager else list(self.model.modules())
        if reason := against_modules(modules):
            raise RuntimeError(self.refusal(reason))

        def whole(values: Arguments) -> Any:
            by_place = [values[name] for name in self.parameters[: len(args)]]
            return forward(*by_place, **{name: values[name] for name in kwargs})

        def apart(values: Arguments) -> Any:
            parts = {name: self._split(name, value, size) for name, value in values.items()}
            samples = [{name: each[i] for name, each in parts.items()} for i in range(size)]
            return self._join([whole(sample) for sample in samples])

        if is_eager and self._may_run_together(given):
            return self.together.run(modules, given, size, whole, apart)
        return apart(given)

    def refusal(self, reason: str) -> str:
        return f"{self.name or 'the model'} cannot be batch-invariant: {reason}"

    def _may_run_together(self, given: Arguments) -> bool:
        """A trial sees one kind of attention. Of a stack, some models read only the first."""
        if not self.batch.together or counts_steps(self.model) or not can_try():
            return False
        stacks = (given.get(name) for name in self.batch.matrices)
        return all((x == x[0]).all() for x in stacks if isinstance(x, Tensor) and x.dim() == 3)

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
                    raise RuntimeError(self.refusal(reason))
        return [value] * size

    def _parts(self, path: str, value: Any, size: int) -> Sequence[Any]:
        """Of every tensor in it, by the first axis. One that has a single part serves all."""
        if isinstance(value, Mapping):
            parts = {key: self._parts(f"{path}[{key!r}]", value[key], size) for key in value}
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
            raise RuntimeError(self.refusal(f"{path} is {found}; expected {size} samples"))
        # Copies, since kernels are also picked by a tensor's alignment.
        return [part.clone() for part in value.split(1)]

    def _join(self, outputs: Sequence[Any]) -> Any:
        """A list inside the output has an item for each sample."""
        first = outputs[0]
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
        raise RuntimeError(self.refusal(f"it returns a {type(first).__name__} for a whole batch"))
