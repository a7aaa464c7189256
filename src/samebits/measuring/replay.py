"""One call of a model, which can be made again with the same inputs and random draws."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..bench.timing import wall_ms
from ..support.nested import leaves
from .draws import Draws
from .outputs import refuse_opaque, tensors_of
from .values import copy_of

Arguments = tuple[Sequence[Any], Mapping[str, Any]]


@dataclass(frozen=True)
class Cost:
    """What one run took. `components` has the milliseconds of each call of each."""

    ms: float
    peak_bytes: int | None = None
    components: Mapping[str, Sequence[float]] = field(default_factory=dict)


class Replay:
    def __init__(self, arguments: Arguments, gpus: set[int]) -> None:
        self._arguments, self._gpus, self.draws = arguments, gpus, Draws(gpus)

    @classmethod
    def of(cls, model: Any, arguments: Arguments) -> "Replay":
        return cls(arguments, gpus_of([model], arguments) or current_gpu())

    def run(self, model: Any, side: str) -> tuple[dict[str, Tensor], Cost]:
        """Calls the model, and returns its outputs. `side` names the run for a progress bar."""
        output, ms = self._call(model, copy_of(self._arguments))
        refuse_opaque(output)
        return tensors_of(output), Cost(ms)

    def put_back(self) -> None:
        self.draws.rewind()

    def _call(self, model: Any, arguments: Arguments) -> tuple[Any, float]:
        """Returns the output, and the milliseconds until every GPU had finished."""
        outputs = []

        def call() -> None:
            outputs.append(model(*arguments[0], **arguments[1]))
            self._wait()

        self.draws.rewind()
        self._wait()
        with torch.no_grad():
            ms = wall_ms(call, torch.device("cpu"))
        return outputs.pop(), ms

    def _wait(self) -> None:
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)


def gpus_of(models: Iterable[Any], arguments: object = ()) -> set[int]:
    """Returns those that hold a weight or an input."""
    weights = (weight for model in models for weight in model.parameters())
    values = [*weights, *(leaf for _, leaf in leaves(arguments))]
    return {x.device.index for x in values if isinstance(x, Tensor) and x.is_cuda}


def current_gpu() -> set[int]:
    """Returns it if there is one, since a hook may move everything there."""
    return {torch.cuda.current_device()} if torch.cuda.is_available() else set()
