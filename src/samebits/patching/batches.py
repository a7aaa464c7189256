"""`batch_invariant=True`: a model's forward runs once for each sample of its batch.

Whichever kernel torch picks for a shape, each sample then meets the one that it would meet alone.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..formats.model import Batch
from ..support.nested import leaves
from .diffusers_hooks import stateful

_PLAIN = (bool, int, float, str, type(None))


@dataclass(frozen=True, eq=False)
class SampleBySample:
    """Surrounds the forward of `model`, whose arguments `batch` describes."""

    name: str
    model: Any
    batch: Batch
    parameters: tuple[str, ...]

    @classmethod
    def of(cls, name: str, model: Any, batch: Batch) -> "SampleBySample":
        _, *parameters = inspect.signature(type(model).forward).parameters
        return cls(name, model, batch, tuple(parameters))

    def __call__(self, forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(self.parameters, args, strict=False)) | kwargs
        first = given.get(self.parameters[0])
        if first is None or len(first) <= 1 or len(args) > len(self.parameters):
            return forward(*args, **kwargs)
        if not torch.compiler.is_compiling() and (reason := self.against_model()):
            raise RuntimeError(self.refusal(reason))
        size = len(first)
        parts = {name: self._split(name, value, size) for name, value in given.items()}
        outputs = [
            forward(
                *[parts[name][i] for name in self.parameters[: len(args)]],
                **{name: parts[name][i] for name in kwargs},
            )
            for i in range(size)
        ]
        return self._join(outputs)

    def refusal(self, reason: str) -> str:
        return f"{self.name or 'the model'} cannot be batch-invariant: {reason}"

    def against_model(self) -> str | None:
        """What would make one sample's bytes depend on those before it."""
        for name, module in self.model.named_modules():
            for hook in stateful(module):
                return f"the hook {hook} keeps state between calls; call disable_cache()"
            if isinstance(module, torch.nn.Dropout) and module.training and module.p:
                return f"{name} drops values at random; call eval(), or set its p to 0"
        return None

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
