"""What channel-norm is timed on, and how many tensors like x each call must move."""

from samebits.bench import Benchmark
from samebits.spec_parts.fused import both_ways

from .spec import CHANNEL_NORM

BENCHMARK = Benchmark(
    cuda=[
        both_ways(CHANNEL_NORM, "Wan", (4, 0), headline=True)[0],
        both_ways(CHANNEL_NORM, "LTX-2", (4, 0))[0],
    ],
    cpu=both_ways(CHANNEL_NORM, "bf16", (4, 0), headline=True)[:1],
)
