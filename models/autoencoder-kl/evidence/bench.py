"""What the layers are timed on: decoding and encoding one picture."""

from samebits.spec_parts.autoencoders import coder_benchmark

from .spec import SPEC

BENCHMARK = coder_benchmark(SPEC, "1024 pixels", "1024 pixels, encoding")
