"""The sweep's results: a line of JSON for each row, and the table with the worst row first."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path

from samebits.bench.table import markdown
from samebits.formats.documents import Schema, read_lines
from samebits.support.files import write_atomic

STOCK, COMPILED, PATCHED, REPLAYED = "stock", "compiled", "patched", "replayed"
FORMAT = 1

_HEAD = (
    *("Row", "Stock, ms", "Compiled", "Patched", "Replayed"),
    *("Patched over compiled", "Patched over replayed"),
    *("Bytes that differ: compiled, patched, replayed", "Peak GB: stock, compiled, patched"),
)


class Figures(Schema):
    """Those of one contender, or in `missing` why it has none."""

    ms: float | None = None
    peak_bytes: int | None = None
    differing_bytes: int | None = None
    output_bytes: int | None = None
    missing: str | None = None


class Result(Schema):
    """One row.

    Attributes:
        setup: The device, the torch release and what else makes times incomparable.
        model: The family, the spec's case and the size of the weights.
        skipped: Why it cannot run here, as when it does not fit in memory.
        failed: The error that stock or the patch raised.
    """

    format: int = FORMAT
    row: str
    setup: str
    time: str
    model: str = ""
    figures: dict[str, Figures] = {}  # noqa: RUF012  pydantic copies it.
    skipped: str | None = None
    failed: str | None = None

    def of(self, contender: str) -> Figures:
        return self.figures.get(contender, Figures())

    def patched_over(self, contender: str) -> float | None:
        ours, theirs = self.of(PATCHED).ms, self.of(contender).ms
        return ours / theirs if ours and theirs else None

    @property
    def is_wrong(self) -> bool:
        return bool(self.failed or self.of(PATCHED).differing_bytes)


def read(path: Path) -> list[Result]:
    """Returns the newest result of each row in each setup."""
    lines = read_lines(path, Result, format=FORMAT) if path.exists() else []
    return list({(each.setup, each.row): each for each in lines}.values())


def append(path: Path, result: Result) -> None:
    before = path.read_text().splitlines() if path.exists() else []
    write_atomic(path, "\n".join([*before, result.model_dump_json(exclude_none=True), ""]))


def table(results: Iterable[Result]) -> str:
    """Writes Markdown: for each setup a table, and then what could not be timed."""
    ranked = sorted(results, key=_badness, reverse=True)
    parts = []
    for setup in sorted({each.setup for each in ranked}):
        own = [each for each in ranked if each.setup == setup]
        parts += [setup, markdown(_HEAD, (_cells(each) for each in own if not each.skipped))]
        parts.append("\n".join(f"- {note}" for each in own for note in notes(each)))
    return "\n\n".join(filter(None, parts))


def notes(result: Result) -> Iterator[str]:
    if result.skipped:
        yield f"{result.row} was skipped: {result.skipped}"
    if result.failed:
        yield f"{result.row} failed: {result.failed}"
    for name, figures in result.figures.items():
        if figures.missing:
            yield f"{result.row} could not be {name}: {figures.missing}"


def _badness(result: Result) -> tuple[bool, float, float]:
    """Ranks wrong rows first, and those with no compiled peer last, by their time over stock's."""
    over_compiled, over_stock = (result.patched_over(each) for each in (COMPILED, STOCK))
    return result.is_wrong, over_compiled or -math.inf, over_stock or -math.inf


def _cells(result: Result) -> list[str]:
    if result.failed:
        return [result.row, "failed", *[""] * (len(_HEAD) - 2)]
    stock, compiled, patched, replayed = map(result.of, (STOCK, COMPILED, PATCHED, REPLAYED))
    peaks = (each.peak_bytes and each.peak_bytes / 1e9 for each in (stock, compiled, patched))
    return [
        result.row,
        *(shown(each.ms, ",.1f") for each in (stock, compiled, patched, replayed)),
        *(shown(result.patched_over(each), ".2f") for each in (COMPILED, REPLAYED)),
        "; ".join(shown(each.differing_bytes, ",") for each in (compiled, patched, replayed)),
        "; ".join(shown(each, ".1f") for each in peaks),
    ]


def shown(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)
