"""What group-norm is timed on, and how many tensors like x each call must move."""

from samebits.bench import Benchmark
from samebits.spec_parts.fused import both_ways

from .spec import ADD_BIAS, GROUP_NORM

BENCHMARK = Benchmark(
    cuda=[
        both_ways(GROUP_NORM, "1024 pixels", (3, 0), headline=True)[0],
        both_ways(ADD_BIAS, "1024 pixels", (3, 0))[0],
    ],
    cpu=both_ways(GROUP_NORM, "bf16", (3, 0), headline=True)[:1],
)
