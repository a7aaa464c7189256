"""What the layers are timed on: decoding and encoding a video."""

from samebits.spec_parts.autoencoders import coder_benchmark

from .spec import SPEC

BENCHMARK = coder_benchmark(SPEC, "9 frames of 480 x 848", "5 frames, encoding")
