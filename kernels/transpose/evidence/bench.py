"""What transpose is timed on: a video's residual stream, to rows of channels and back."""

import math

from samebits.bench import Benchmark, Workload

from .spec import case, eager


def workload(name: str, shape: tuple[int, int, int], *, headline: bool = False) -> Workload:
    return Workload(
        function="transpose",
        case=case(name, shape, full=True),
        eager=eager,
        bytes_moved=4 * math.prod(shape),
        ceiling="copy",
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload("2048 x 49290", (1, 2048, 49290), headline=True),
        workload("49290 x 2048", (1, 49290, 2048)),
    ],
    cpu=[workload("256 x 1000", (1, 256, 1000), headline=True)],
)
