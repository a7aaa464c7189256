"""Times each component of a pipeline during one request.

It adds no hook and wraps no forward, so fused layers run as they would without it. On a GPU it only
records events, and never makes the host wait.
"""

import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial, wraps
from typing import Any

import torch

from ..support.intercept import intercepted
from .attributes import temporarily_set

_METHODS = ("encode", "decode", "generate")  # Pipelines call these, beside the model itself.


class Stopwatch:
    """Counts outermost calls, on the thread that makes it.

    Args:
        gpus: The GPU that each component runs on, or None to use the host's clock.
    """

    def __init__(self, components: Mapping[str, Any], gpus: Mapping[str, int | None]) -> None:
        self._components, self._gpus = components, gpus
        self._thread, self._is_inside = threading.get_ident(), False
        self._marks: dict[str, list[tuple[Any, Any]]] = defaultdict(list)

    @contextmanager
    def running(self) -> Iterator[None]:
        first_names = {model: name for name, model in reversed(list(self._components.items()))}
        with ExitStack() as stack:
            for model, name in first_names.items():
                stack.enter_context(intercepted(model, partial(self._time, name)))
                for method in _METHODS:
                    if callable(own := getattr(model, method, None)) and not _is_module(own):
                        stack.enter_context(temporarily_set(model, method, self._timed(name, own)))
            yield

    def read(self) -> dict[str, list[float]]:
        """Returns the milliseconds of each call, by component. The GPUs must have finished."""
        return {name: [_ms(*pair) for pair in pairs] for name, pairs in self._marks.items()}

    def _timed(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)
        def timed(*args: Any, **kwargs: Any) -> Any:
            return self._time(name, method, args, kwargs)

        return timed

    def _time(
        self, name: str, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        gpu = self._gpus[name]
        if self._is_inside or not self._can_mark(gpu):
            return call(*args, **kwargs)
        self._is_inside, start = True, _mark(gpu)
        try:
            result = call(*args, **kwargs)
        finally:
            self._is_inside = False
        self._marks[name].append((start, _mark(gpu)))
        return result

    def _can_mark(self, gpu: int | None) -> bool:
        if torch.compiler.is_compiling() or threading.get_ident() != self._thread:
            return False
        return gpu is None or not torch.cuda.is_current_stream_capturing()


def _is_module(value: object) -> bool:
    return isinstance(value, torch.nn.Module)


def _mark(gpu: int | None) -> Any:
    if gpu is None:
        return time.perf_counter()
    event = torch.cuda.Event(enable_timing=True)
    event.record(torch.cuda.current_stream(gpu))
    return event


def _ms(start: Any, end: Any) -> float:
    return float((end - start) * 1e3 if isinstance(start, float) else start.elapsed_time(end))
