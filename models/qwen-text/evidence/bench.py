"""What the layers are timed on: each model at its real width."""

from typing import Any

from samebits.spec_parts.models import family_benchmark

from .spec import SPEC


def compile_blocks(model: Any) -> None:
    for block in model.encoder.layers:
        block.compile(dynamic=False)


BENCHMARK = family_benchmark(SPEC, compile_blocks=compile_blocks)
