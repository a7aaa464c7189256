"""What the layer is timed on: the whole ControlNet at its real size."""

from typing import Any

from samebits.spec_parts.models import family_benchmark

from .spec import SPEC


def compile_blocks(model: Any) -> None:
    for module in model.modules():
        if hasattr(module, "feed_forward"):
            module.compile(dynamic=False)


BENCHMARK = family_benchmark(SPEC, with_other_packages=True, compile_blocks=compile_blocks)
