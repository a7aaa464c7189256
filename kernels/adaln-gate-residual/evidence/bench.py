"""What adaln-gate-residual is timed on, against what, and the fewest bytes that it must move."""

from torch import Tensor

from samebits.bench import Benchmark, Workload

from .spec import HIDDEN, case


def eager(residual: Tensor, y: Tensor, gate: Tensor, indices: Tensor) -> Tensor:
    return residual + gate.index_select(0, indices) * y


def workload(
    direction: str, positions: int, long_runs: bool = False, *, headline: bool = False
) -> Workload:
    backward = direction == "backward"
    name = f"{direction}, S={positions}" + ", long runs" * long_runs
    return Workload(
        function="gate_residual",
        case=case(name, (1, positions, HIDDEN), long_runs=long_runs, full=True),
        eager=eager,
        bytes_moved=3 * positions * HIDDEN * 2,
        ceiling="copy",
        gradients=["residual", "y", "gate"] if backward else [],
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
