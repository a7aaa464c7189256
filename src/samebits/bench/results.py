"""Benchmark results: JSON Lines, with one line per workload and implementation."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from .. import documents
from ..documents import Number, Schema
from ..files import write_atomic
from ..record import Environment, file_stem

FORMAT = 1
OURS, EAGER, COMPILED = "samebits", "eager", "torch.compile"

Ceiling = Literal["read", "fill", "copy"]


class Times(Schema):
    """In milliseconds."""

    p10: float
    p50: float
    p90: float
    mean: float
    iqr: float
    raw_times: list[float]
    reps: int
    warmup: int

    @classmethod
    def of(cls, times: Sequence[float], warmup: int) -> "Times":
        at = [round(q, 6) for q in statistics.quantiles(times, n=20, method="inclusive")]
        return cls(
            p10=at[1],
            p50=at[9],
            p90=at[17],
            mean=round(statistics.fmean(times), 6),
            iqr=round(at[14] - at[4], 6),
            raw_times=[round(time, 6) for time in times],
            reps=len(times),
            warmup=warmup,
        )


class Tags(Schema):
    op: str
    version: Number
    source_hash: str
    digest: str


class WorkloadEntry(Schema):
    name: str
    function: str
    dtype: str
    shape: dict[str, int]
    bytes_moved: int
    headline: bool


class CeilingEntry(Schema):
    kind: Ceiling
    gb_per_s: float
    share: float


class Agreement(Schema):
    """The timed call's results against eager's."""

    differ: int
    numel: int


class Result(Schema):
    format: Number = FORMAT
    ts: str
    run: str
    impl: str
    tags: Tags
    wl: WorkloadEntry
    env: Environment
    lat_ms: Times
    device_ms: Times | None
    ceiling: CeilingEntry
    compile_ms: float
    peak_bytes: int | None
    scratch_bytes: int | None
    absmax: float
    corr: Agreement

    @property
    def ms(self) -> float:
        """The median time on the GPU, or on the clock for a CPU."""
        return (self.device_ms or self.lat_ms).p50


def write_results(results: Sequence[Result], directory: Path) -> Path:
    path = directory / f"{file_stem(results[0].tags.version, results[0].env)}.jsonl"
    write_atomic(path, "".join(result.model_dump_json() + "\n" for result in results))
    return path


def read_results(path: Path) -> list[Result]:
    return documents.read_lines(path, Result, format=FORMAT)
