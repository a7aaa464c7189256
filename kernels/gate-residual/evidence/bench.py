"""What gate-residual is timed on, and how many tensors like its result each way must move."""

from samebits.bench import Benchmark
from samebits.spec_parts.fused import both_ways

from .spec import GATE_RESIDUAL, WITH_TABLE

BENCHMARK = Benchmark(
    cuda=[
        *both_ways(WITH_TABLE, "Wan 14B", (3, 3), headline=True),
        *both_ways(WITH_TABLE, "Wan 5B", (4, 5)),
        *both_ways(GATE_RESIDUAL, "Flux.1", (3, 3)),
    ],
    cpu=both_ways(GATE_RESIDUAL, "bf16", (3, 3), headline=True)[:1],
)
