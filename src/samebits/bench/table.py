"""The Markdown table of the model packages' recorded timings."""

from collections.abc import Iterable, Iterator, Sequence

from ..formats.results import COMPILED, EAGER, OURS, Result
from ..packages.registry import Op
from .recorded import newest_run

_HEAD = (
    *("Model", "Stock, ms", "torch.compile, ms", "samebits, ms"),
    *("Outputs that torch.compile changes", "Outputs that samebits changes"),
)
_MEMORY = "Peak GB: stock, compiled, samebits"


def model_table(ops: Sequence[Op], *, headlines: bool) -> str:
    """Tabulates the headlines, or every workload and its memory.

    Timings of other code are marked. The headlines leave out a model that has none.
    """
    head = _HEAD if headlines else (*_HEAD, _MEMORY)
    rows = [row[: len(head)] for op in ops if op.entry.model for row in _rows(op, headlines)]
    return markdown(head, rows)


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]] = ()) -> str:
    return "\n".join(map(markdown_row, (head, ["---"] * len(head), *rows)))


def markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _rows(op: Op, headlines: bool) -> Iterator[list[str]]:
    assert op.entry.model
    title, current = op.entry.model.title, newest_run(op)
    run = current or newest_run(op, even_if_stale=True)
    if not (run or headlines):
        yield [title, "not timed", *[""] * (len(_HEAD) - 1)]
    for name in dict.fromkeys(each.wl.name for each in run if each.wl.headline or not headlines):
        found = {each.impl: each for each in run if each.wl.name == name and each.ok}
        three = [found.get(impl) for impl in (EAGER, COMPILED, OURS)]
        yield [
            f"{title}: {name}" + " (stale)" * (not current),
            *(f"{each.ms:.1f}" if each else "" for each in three),
            *map(_changed, three[1:]),
            ", ".join(f"{each.peak_bytes / 1e9:.2f}" for each in three if each and each.peak_bytes),
        ]


def _changed(result: Result | None) -> str:
    return result.corr.share_that_differs if result and result.corr else ""
