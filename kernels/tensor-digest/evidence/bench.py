"""What tensor-digest is timed on, and the bytes that it must read."""

import torch
from torch import Tensor

from samebits.bench import Benchmark, Workload

from .spec import case, definition


def total(tensor: Tensor) -> Tensor:
    return tensor.sum()


def workload(name: str, samples: int, elements: int, *, headline: bool = False) -> Workload:
    return Workload(
        function="digest",
        case=case(name, torch.bfloat16, samples, elements, full=True),
        eager=definition,
        bytes_moved=2 * samples * elements,
        ceiling="read",
        clock="wall" if elements <= 4096 else "device",
        yardsticks={"torch.sum": total},
        compiled=False,  # Inductor's index arithmetic overflows on the formula's constants.
        shape={"samples": samples, "elements": elements},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload("1 GB", 1, 500_000_000, headline=True),
        workload("1 GB in 8 samples", 8, 62_500_000),
        workload("8 KB", 1, 4096),
    ],
    cpu=[workload("16 MB", 2, 4_000_000, headline=True)],
)
