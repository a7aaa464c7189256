"""What the layers are timed on: decoding and encoding a video."""

from samebits.spec_parts.autoencoders import coder_benchmark

from .spec import SPEC

BENCHMARK = coder_benchmark(SPEC, "22 frames of 448 x 448", "17 frames, encoding")
