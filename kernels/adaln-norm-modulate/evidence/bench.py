"""What adaln-norm-modulate is timed on, against what, and the fewest bytes that it must move."""

from torch import Tensor
from torch.nn.functional import rms_norm

from samebits.bench import Benchmark, Workload

from .spec import HIDDEN, INPUTS, case


def eager(
    x: Tensor, weight: Tensor, shift: Tensor, scale: Tensor, indices: Tensor, eps: float
) -> Tensor:
    normed = rms_norm(x, weight.shape, weight, eps)
    return normed * (1.0 + scale.index_select(0, indices)) + shift.index_select(0, indices)


def workload(
    direction: str, positions: int, long_runs: bool = False, *, headline: bool = False
) -> Workload:
    backward = direction == "backward"
    name = f"{direction}, S={positions}" + ", long runs" * long_runs
    return Workload(
        function="norm_modulate",
        case=case(name, (1, positions, HIDDEN), long_runs=long_runs, full=True),
        eager=eager,
        bytes_moved=(3 if backward else 2) * positions * HIDDEN * 2,
        ceiling="copy",
        gradients=INPUTS if backward else [],
        shape={"positions": positions},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload("forward", 32768, headline=True),
        workload("forward", 32768, long_runs=True),
        workload("backward", 4097),
        workload("backward", 32768, headline=True),
    ],
    cpu=[workload("forward", 64, headline=True)],
)
