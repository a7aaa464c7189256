"""One request to a pipeline, which can be made again from the same seed and the same state."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor

from ..hosts import diffusers_pipelines as pipelines
from ..support.console import err
from ..support.nested import leaves
from .attributes import temporarily_set
from .memory import Peaks
from .outputs import tensors_of
from .replay import Arguments, Cost, Replay, current_gpu, gpus_of
from .stopwatch import Stopwatch
from .values import copy_of

_SEED = 0


class Request(Replay):
    def __init__(self, pipeline: Any, models: Mapping[str, Any], arguments: Arguments) -> None:
        device = pipelines.execution_device(pipeline)
        main = _index_of(device)
        gpus = gpus_of(models.values(), arguments) | main
        super().__init__(_with_generator(pipeline, arguments, device), gpus)
        self._pipeline, self._models, self._peaks = pipeline, models, Peaks(gpus)
        self._gpu_of = {
            name: min(gpus_of([model]) or main or gpus, default=None)
            for name, model in models.items()
        }
        self._schedulers = [(each, dict(vars(each))) for each in pipelines.schedulers(pipeline)]
        self._is_unfinished = False

    def run(self, model: Any, side: str) -> tuple[dict[str, Tensor], Cost]:
        """Makes the request. Its outputs go to the host, where they add to no later run's peak."""
        arguments = copy_of(self._arguments, shared=_callbacks(self._arguments))
        pipelines.reset_caches(self._pipeline)
        for scheduler, state in self._schedulers:
            _set_state(scheduler, {name: _own(value) for name, value in state.items()})
        stopwatch = Stopwatch(self._models, self._gpu_of)
        with _passing_progress_bars(self._pipeline, side), stopwatch.running():
            self._peaks.reset()
            self._is_unfinished = True
            output, ms = self._call(model, arguments)
            self._is_unfinished = False
        cost = Cost(ms, self._peaks.read(), stopwatch.read())
        return tensors_of(output, "cpu"), cost

    def put_back(self) -> None:
        super().put_back()
        for scheduler, state in self._schedulers:
            _set_state(scheduler, state)
        if self._is_unfinished:
            pipelines.end_request(self._pipeline)
        self._peaks.put_back()


def _index_of(device: torch.device | None) -> set[int]:
    """Returns the GPU that a device stands for. An unknown one may be the current GPU."""
    if device is None or (device.type == "cuda" and device.index is None):
        return current_gpu()
    return {device.index} if device.type == "cuda" else set()


def _with_generator(pipeline: Any, arguments: Arguments, device: torch.device | None) -> Arguments:
    """Adds one if there is none, so that the request need not draw from the process's."""
    args, inputs = arguments
    has_one = any(isinstance(leaf, torch.Generator) for _, leaf in leaves(arguments))
    is_named = "generator" in pipelines.input_names(pipeline)[len(args) :]
    if has_one or not is_named or device is None or inputs.get("generator") is not None:
        return arguments
    generator = torch.Generator(device if device.type == "cuda" else "cpu").manual_seed(_SEED)
    return args, {**inputs, "generator": generator}


def _callbacks(arguments: Arguments) -> list[object]:
    """Lists what can be called. A copy of a method would copy its owner, and the pipeline too."""
    args, inputs = arguments
    values = (*args, *inputs.values(), *(leaf for _, leaf in leaves(arguments)))
    return list(filter(callable, values))


def _own(value: Any) -> Any:
    """Copies what a scheduler changes in place, such as its list of earlier outputs."""
    return copy.copy(value) if type(value) in (list, dict, torch.Generator) else value


def _set_state(scheduler: Any, state: Mapping[str, Any]) -> None:
    vars(scheduler).clear()
    vars(scheduler).update(state)


@contextmanager
def _passing_progress_bars(pipeline: Any, title: str) -> Iterator[None]:
    """Has each bar vanish at its end, and keeps them all out of a log."""
    ours: dict[str, object] = {"desc": title, "leave": False}
    if not (err.is_terminal or err.is_jupyter):
        ours["disable"] = True
    with ExitStack() as stack:
        for each in pipelines.with_progress_bars(pipeline):
            config = getattr(each, pipelines.PROGRESS_BAR_CONFIG, {}) | ours
            stack.enter_context(temporarily_set(each, pipelines.PROGRESS_BAR_CONFIG, config))
        yield
