"""Benchmark results: JSON Lines, with one line per workload and implementation.

A line has every field of huggingface/kernels-benchmarks' lines, under the same name, and more.
"""

import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pydantic

from . import documents
from .documents import Number, Schema
from .manifest import Backend

FORMAT = 2
OURS, EAGER, COMPILED = "samebits", "eager", "torch.compile"

Ceiling = Literal["read", "fill", "copy"]
Clock = Literal["device", "wall"]
_NOISY = 0.1  # The interquartile range, over the median, past which times carry a warning.


class Times(Schema):
    """In milliseconds."""

    p10: float
    p50: float
    p90: float
    mean: float
    iqr: float
    raw_times: list[float]
    has_warnings: bool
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
            has_warnings=at[14] - at[4] > _NOISY * at[9],
            reps=len(times),
            warmup=warmup,
        )


class Tags(Schema):
    family: str
    backend: Backend
    op: str
    version: Number
    source_hash: str
    code_hash: str | None = pydantic.Field(default=None, exclude_if=lambda value: value is None)
    digest: str


class WorkloadEntry(Schema):
    """Its other keys are the workload's sizes."""

    model_config = pydantic.ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, int] = pydantic.Field(init=False)

    name: str
    function: str
    dtype: str
    device: Backend
    seed: int
    bytes_moved: int
    clock: Clock
    headline: bool


class Machine(Schema):
    torch: str
    cuda: str | None
    gpu: str | None
    sm: str | None
    py: str
    plat: str

    @property
    def device(self) -> str:
        return self.gpu or "cpu"


class CeilingEntry(Schema):
    kind: Ceiling
    gb_per_s: float
    share: float


class Agreement(Schema):
    """Against eager. Its other keys are absmax_NAME, mae_NAME and mse_NAME, for each result."""

    model_config = pydantic.ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, float] = pydantic.Field(init=False)

    ok: bool
    rtol: float
    atol: float
    ref: str
    differ: int
    numel: int

    @property
    def share_that_differs(self) -> str:
        share = self.differ / self.numel
        return "none" if not share else f"{share:.0%}" if share >= 0.01 else "under 1%"


class Result(Schema):
    """A peer that raised has `err`, and no measurement. A yardstick has no ceiling or agreement."""

    format: Number = FORMAT
    ts: str
    run: str
    impl: str
    tags: Tags
    wl: WorkloadEntry
    env: Machine
    lat_ms: Times | None = None
    device_ms: Times | None = None
    ceiling: CeilingEntry | None = None
    compile_ms: float | None = None
    peak_bytes: int | None = None
    scratch_bytes: int | None = None
    ok: bool
    absmax: float | None = None
    corr: Agreement | None = None
    err: str | None = None

    @property
    def ms(self) -> float:
        """Gives the median on the workload's clock. A CPU has only the wall clock."""
        times = self.device_ms if self.wl.clock == "device" and self.device_ms else self.lat_ms
        return times.p50 if times else math.nan


def to_lines(results: Sequence[Result]) -> str:
    return "".join(result.model_dump_json() + "\n" for result in results)


def read_results(path: Path) -> list[Result]:
    return documents.read_lines(path, Result, format=FORMAT)
