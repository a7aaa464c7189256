"""What the layers are timed on: decoding and encoding a video."""

from samebits.spec_parts.autoencoders import coder_benchmark

from .spec import SPEC

BENCHMARK = coder_benchmark(SPEC, "121 frames of 512 x 768", "33 frames, encoding")
