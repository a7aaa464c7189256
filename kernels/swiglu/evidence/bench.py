"""What swiglu is timed on, against what, and the fewest bytes that it must move."""

from torch import Tensor
from torch.nn.functional import silu

from samebits.bench import Benchmark, Workload

from .spec import WIDTH, case


def eager(x: Tensor) -> Tensor:
    value, gate = x.chunk(2, dim=-1)
    return value * silu(gate)


def workload(direction: str, positions: int, *, headline: bool = False) -> Workload:
    backward = direction == "backward"
    name = f"{direction}, S={positions}"
    return Workload(
        function="swiglu",
        case=case(name, (1, positions, WIDTH), full=True),
        eager=eager,
        bytes_moved=(5 if backward else 3) * positions * WIDTH * 2,
        ceiling="copy",
        gradients=["x"] if backward else [],
        shape={"positions": positions},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload("forward", 32768, headline=True),
        workload("backward", 4097),
        workload("backward", 32768, headline=True),
    ],
    cpu=[workload("forward", 64, headline=True)],
)
