"""What the layers are timed on: the whole model at its real size."""

from samebits.spec_parts.models import family_benchmark

from .spec import SPEC

BENCHMARK = family_benchmark(SPEC, with_other_packages=True)
