"""What norm-rotary is timed on, and how many tensors like its first x each way must move."""

from samebits.bench import Benchmark
from samebits.spec_parts.fused import both_ways

from .spec import NORM_ROTARY, WITH_TABLES_PER_HEAD, WITH_THEN

BENCHMARK = Benchmark(
    cuda=[
        *both_ways(NORM_ROTARY, "Wan 14B", (2, 3), headline=True),
        *both_ways(NORM_ROTARY, "Z-Image", (2, 3)),
        *both_ways(WITH_TABLES_PER_HEAD, "LTX-2", (4, 5)),
        *both_ways(WITH_THEN, "Flux.1", (2 * 9, 3 * 9)),  # The second x has 8 times the rows.
    ],
    cpu=both_ways(NORM_ROTARY, "bf16", (2, 3), headline=True)[:1],
)
