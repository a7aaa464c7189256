"""Each layer on 8,192 tokens of Qwen3 4B, and the fewest bytes that it must move."""

from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch

from samebits.bench import Benchmark, Workload
from samebits.spec import Function

from .spec import MLP, NORM, ROTARY

ROWS, BYTES = 8192, 2


def own_forward(module: Any, *tensors: torch.Tensor) -> Any:
    return type(module).forward(module, *tensors)


@cache
def compiling_layer() -> Any:
    """Compiles the module's forward alone. A compiler cannot trace how the spec makes a module."""
    return SimpleNamespace(forward=torch.compile(own_forward, fullgraph=True, dynamic=False))


def workload(function: Function, case: str, elements: int, headline: bool = False) -> Workload:
    """`elements` are read once and written once. With none, matrix products set the pace."""
    timed = partial(Workload, function.name, function.case(case), function.reference)

    def compiled(**arguments: Any) -> Any:
        return function.reference(**arguments, layer=compiling_layer())

    moved = 2 * BYTES * elements
    return timed(moved, "copy" if moved else None, compiled=compiled, headline=headline)


BENCHMARK = Benchmark(
    cuda=[
        workload(NORM, "Qwen3 4B", ROWS * 2560, headline=True),
        workload(NORM, "Qwen3 4B's queries", ROWS * 32 * 128),
        workload(MLP, "Qwen3 4B", 0),
        workload(ROTARY, "Qwen3 4B", ROWS * (32 + 8 + 1) * 128),
    ],
    cpu=[workload(NORM, "bf16", 3 * 21 * 576, headline=True)],
)
