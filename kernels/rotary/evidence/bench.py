"""What rotary is timed on, against what, and the fewest bytes that it must move."""

import math
from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from samebits.bench import Benchmark, Workload
from samebits.spec import Case

from .spec import H3_PAIRS, H3_SHAPE, PUBLISHED, eager_qk, published_case, qk_case


def clone(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor) -> tuple[Tensor, Tensor]:
    return q.clone(), k.clone()


def workload(case: Case, shape: Sequence[int], pairs: int, gradients: Sequence[str]) -> Workload:
    elements, table = 2 * math.prod(shape), 2 * shape[1] * pairs
    # The tables' gradients need the rotated channels of q and k as well.
    for_tables = elements * 2 * pairs // shape[-1] + table if "cos" in gradients else 0
    sizes = dict(zip(("batch", "seqlen", "num_heads", "head_dim"), shape, strict=True))
    return Workload(
        function="rotate_qk",
        case=case,
        eager=eager_qk,
        bytes_moved=(2 * elements + table + for_tables) * case.dtype.itemsize,
        ceiling="copy",
        gradients=gradients,
        shape=sizes | {"rotary_dim": pairs},
    )


def published(shape: Sequence[int]) -> Workload:
    timed = workload(published_case(shape), shape, shape[-1] // 2, [])
    return replace(timed, clock="wall", yardsticks={"clone q and k": clone}, tolerance=1e-5)


def h3(direction: str, *gradients: str, positions: int = H3_SHAPE[1]) -> Workload:
    shape = (1, positions, *H3_SHAPE[2:])
    case = qk_case(f"{direction}, S={positions}", shape, H3_PAIRS, full=True)
    return replace(workload(case, shape, H3_PAIRS, gradients), headline="cos" not in gradients)


BENCHMARK = Benchmark(
    cuda=[
        *map(published, PUBLISHED),
        h3("forward"),
        h3("backward", "q", "k"),
        h3("backward with learned tables", "q", "k", "cos", "sin"),
    ],
    cpu=[h3("forward", positions=512), h3("backward", "q", "k", positions=512)],
)
