"""One call of a model, which can be made again with the same inputs and random draws."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..bench.timing import wall_ms
from ..support.nested import leaves
from .draws import Draws
from .values import copy_of, tensors_of


class Replay:
    def __init__(self, model: Any, args: Sequence[Any], inputs: Mapping[str, Any]) -> None:
        self._model, self._arguments = model, (args, inputs)
        values = [*model.parameters(), *(leaf for _, leaf in leaves(self._arguments))]
        self._gpus = {x.device.index for x in values if isinstance(x, Tensor) and x.is_cuda}
        if not self._gpus and torch.cuda.is_available():  # A hook may move everything there.
            self._gpus = {torch.cuda.current_device()}
        self.draws = Draws(self._gpus)

    def run(self) -> tuple[dict[str, Tensor], float]:
        """Returns the outputs, and the milliseconds until every GPU had finished."""
        args, inputs = copy_of(self._arguments)
        outputs = []

        def call() -> None:
            outputs.append(self._model(*args, **inputs))
            self._wait()

        self.draws.rewind()
        self._wait()
        with torch.no_grad():
            ms = wall_ms(call, torch.device("cpu"))
        return tensors_of(outputs.pop()), ms

    def _wait(self) -> None:
        for gpu in self._gpus:
            torch.cuda.synchronize(gpu)
