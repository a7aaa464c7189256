"""What the layers are timed on: the whole model at each real size."""

from samebits.spec_parts.models import family_benchmark

from .spec import SPEC

BENCHMARK = family_benchmark(SPEC)
