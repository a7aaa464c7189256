"""What convolution is timed on, beside cuDNN with channels last."""

from samebits.bench import Benchmark, Workload
from samebits.spec import Function

from .spec import CONV2D, CONV3D, eager


def timed(function: Function, name: str, headline: bool = False) -> Workload:
    case = function.case(name)
    return Workload(function.name, case, eager, 0, None, compiled=False, headline=headline)


BENCHMARK = Benchmark(
    cuda=[
        timed(CONV3D, "96 channels", headline=True),
        *(timed(CONV3D, name) for name in ("96 channels, fp32", "192 channels", "three outputs")),
        timed(CONV2D, "192 to 96 channels"),
    ],
    cpu=[timed(CONV3D, "fp32", headline=True)],
)
