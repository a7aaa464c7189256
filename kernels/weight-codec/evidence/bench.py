"""What weight-codec is timed on: decoding alone, beside a copy of the plain weights."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from types import ModuleType

import torch
from torch import Tensor

from samebits.bench import Benchmark, Workload
from samebits.spec import Claim

from .spec import ROUND_TRIP, case

CODED_BITS = 10.8  # Of a normal weight in bfloat16.


def decode_alone(functions: ModuleType) -> Callable[..., Tensor]:
    encode_once = lru_cache(maxsize=1)(functions.encode)
    return lambda weight: functions.decode(encode_once(weight))


def copy(weight: Tensor) -> Tensor:
    return weight.clone()


DECODE = replace(
    ROUND_TRIP,
    name="decode alone",
    through=decode_alone,
    reference=copy,
    outputs=["decoded"],
    claims=[Claim("bitwise", ["decoded"])],
    controls=[],
)


def workload(rows: int, columns: int, *, headline: bool = False) -> Workload:
    return Workload(
        function=DECODE.name,
        case=case(f"{rows} x {columns}", torch.bfloat16, rows, columns, full=True),
        eager=copy,
        bytes_moved=int(rows * columns * (16 + CODED_BITS) / 8),
        ceiling="copy",
        compiled=False,
        shape={"rows": rows, "columns": columns},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[workload(3072, 3072), workload(12288, 3072, headline=True), workload(28672, 5376)],
    cpu=[workload(3072, 3072, headline=True)],
    functions=[DECODE],
)
