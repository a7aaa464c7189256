"""What gated-activation is timed on, and how many tensors like x each way must move."""

from samebits.bench import Benchmark
from samebits.spec_parts.fused import both_ways

from .spec import GATED_ACTIVATION, WITH_PREFIX

BENCHMARK = Benchmark(
    cuda=[
        *both_ways(GATED_ACTIVATION, "Wan 14B's width", (3, 5), headline=True),
        *both_ways(GATED_ACTIVATION, "Flux.2", (3 + 2 / 3, 5)),
        *both_ways(WITH_PREFIX, "Flux.1", (2.5, 3)),
    ],
    cpu=both_ways(GATED_ACTIVATION, "bf16", (3, 5), headline=True)[:1],
)
