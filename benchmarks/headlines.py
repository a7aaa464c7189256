"""Prints the README's table of whole requests from the recorded sweep, and draws its chart.

python -m benchmarks.headlines
"""

from collections.abc import Mapping
from pathlib import Path

from samebits.bench.plot import Bar, draw_panels
from samebits.bench.table import markdown

from . import results
from .pipelines import RECIPES
from .results import COMPILED, PATCHED, STOCK, Figures, Result

RECORDED = Path(__file__).with_name("recorded.jsonl")

_CHART = Path(__file__).parents[1] / "docs" / "requests.svg"
_PIXELS = {"large": 1024, "small": 512}
_NAMES = {STOCK: "Stock", COMPILED: "torch.compile", PATCHED: "samebits"}


def requests(path: Path) -> dict[str, Result]:
    """Returns those that the file has times for, by title."""
    found = {each.row: each for each in results.read(path) if each.patched_over(STOCK)}
    return {
        f"{recipe.title}, {recipe.steps} steps, {pixels} pixels": found[row]
        for family, recipe in RECIPES.items()
        for size, pixels in _PIXELS.items()
        if (row := f"{family}/{size}/request") in found
    }


def table(titled: Mapping[str, Result]) -> str:
    _, *peers = timed = _timed(titled)
    head = [
        "Request",
        *(f"{_NAMES[each]}, ms" for each in timed),
        *(f"Pixel values that {_NAMES[each]} changes" for each in peers),
    ]
    rows = [
        [title, *(f"{r.of(each).ms:.0f}" for each in timed), *(_changed(r.of(p)) for p in peers)]
        for title, r in titled.items()
    ]
    return markdown(head, rows)


def draw(titled: Mapping[str, Result], path: Path) -> None:
    panels = {title: [_bar(r, each) for each in _timed(titled)] for title, r in titled.items()}
    draw_panels(panels, "; ".join(sorted({each.setup for each in titled.values()})), path)


def _timed(titled: Mapping[str, Result]) -> list[str]:
    return [each for each in _NAMES if all(result.of(each).ms for result in titled.values())]


def _bar(result: Result, contender: str) -> Bar:
    own, stock = result.of(contender), result.of(STOCK)
    assert own.ms
    assert stock.ms
    gain = f": {stock.ms / own.ms:.2f}x stock, {_changed(own)} changed" if own is not stock else ""
    return Bar(_NAMES[contender], own.ms, f"{own.ms:.0f} ms{gain}")


def _changed(figures: Figures) -> str:
    differing, size = figures.differing_bytes, figures.output_bytes
    return f"{differing / size:.0%}" if differing and size else "none"


if __name__ == "__main__":
    draw(requests(RECORDED), _CHART)
    print(table(requests(RECORDED)))
