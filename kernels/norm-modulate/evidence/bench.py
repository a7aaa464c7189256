"""What norm-modulate is timed on, and how many tensors like x each way must move."""

from samebits.bench import Benchmark
from samebits.spec_parts.fused import both_ways

from .spec import NORM_MODULATE, WITH_RESIDUAL, WITH_TABLES, WITH_WEIGHT, WITH_WEIGHT_AND_BIAS

BENCHMARK = Benchmark(
    cuda=[
        *both_ways(WITH_TABLES, "Wan 14B", (2, 3), headline=True),
        both_ways(WITH_RESIDUAL, "Wan 14B, with the residual", (2, 4))[1],
        *both_ways(WITH_TABLES, "Wan 5B", (4, 5)),
        *both_ways(WITH_TABLES, "LTX-2", (2, 3)),
        *both_ways(WITH_WEIGHT_AND_BIAS, "Wan 1.3B", (2, 3)),
        *both_ways(WITH_WEIGHT, "Z-Image", (3, 3)),
        *both_ways(NORM_MODULATE, "Flux.1", (2, 3)),
    ],
    cpu=both_ways(NORM_MODULATE, "bf16", (2, 3), headline=True)[:1],
)
