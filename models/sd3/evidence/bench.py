"""What the layers are timed on: the whole model at each real size, and one training step."""

from typing import Any

from samebits.spec_parts.models import family_benchmark

from .spec import SPEC


def compile_blocks(model: Any) -> None:
    for block in model.transformer_blocks:
        block.compile(dynamic=False)


BENCHMARK = family_benchmark(SPEC, steps=["3.5 Large"], compile_blocks=compile_blocks)
