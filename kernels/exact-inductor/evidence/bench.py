"""The allow-list's own graph, beside eager and plain Inductor."""

from samebits.bench import Benchmark, Workload

from .spec import FUNCTION, eager

WORKLOAD = Workload(
    function=FUNCTION.name,
    case=FUNCTION.case("bf16"),
    eager=eager,
    bytes_moved=0,
    ceiling=None,
    clock="wall",
    headline=True,
)

BENCHMARK = Benchmark(cuda=[WORKLOAD], cpu=[WORKLOAD])
