"""The chart: each headline workload's time, for the op and its peers."""

import io
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import SamebitsError
from ..formats.results import COMPILED, EAGER, OURS, Result
from ..support.files import write_atomic
from .recorded import recorded as recorded

_COLOURS = {EAGER: "#b4bac2", COMPILED: "#6f7a88", OURS: "#0b6fd1"}
_COLUMNS = 2
_KINDS = (".svg", ".png", ".pdf")


class Bar(NamedTuple):
    name: str
    ms: float
    label: str


def require_drawable(path: Path) -> None:
    if path.suffix not in _KINDS:
        raise SamebitsError(f"cannot draw {path}; end its name with one of {', '.join(_KINDS)}")
    try:
        import matplotlib  # noqa: F401
    except ImportError:
        raise SamebitsError("--plot needs matplotlib; run `pip install matplotlib`") from None


def draw(results: Sequence[Result], path: Path) -> None:
    groups: dict[str, dict[str, Result]] = {}
    for result in (result for result in results if result.wl.headline and result.ok):
        title = f"{result.tags.op}: {result.wl.name}"
        clock = ", wall clock" if result.wl.clock == "wall" else ""
        groups.setdefault(title + clock, {})[result.impl] = result
    if not groups:
        raise SamebitsError("there is nothing to draw; mark a workload with headline=True")
    panels = {
        title: [Bar(each.impl, each.ms, _label(each, group)) for each in _shown(group)]
        for title, group in groups.items()
    }
    places = sorted({f"{r.env.device}, torch {r.env.torch}" for r in results})
    draw_panels(panels, "; ".join(places), path)


def draw_panels(panels: Mapping[str, Sequence[Bar]], place: str, path: Path) -> None:
    """Draws each title's bars. The first is stock's, and the last ours."""
    import matplotlib
    from matplotlib.figure import Figure

    rows = math.ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(13, 0.4 + 1.15 * rows), layout="constrained", facecolor="white")
    for number, (title, bars) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, _COLUMNS, number)
        names, times, labels = zip(*bars, strict=True)
        colours = [_COLOURS[EAGER], *[_COLOURS[COMPILED]] * (len(bars) - 2), _COLOURS[OURS]]
        axes.bar_label(axes.barh(names, times, color=colours), labels, padding=4, size=9)
        axes.set_title(title, loc="left", size=10, weight="bold")
        # Our label is the longest, and takes about three fifths of the panel.
        axes.set(xlim=(0, max(1.45 * max(times), 2.7 * times[-1])), xticks=[])
        axes.invert_yaxis()
        axes.tick_params(length=0, labelsize=9)
        axes.spines[:].set_visible(False)
    figure.supxlabel(f"Median time; shorter is faster. {place}", size=9)

    # With no date and no random ids, the same results give the same file.
    picture = io.BytesIO()
    metadata = {".svg": {"Date": None}, ".pdf": {"CreationDate": None}}.get(path.suffix)
    with matplotlib.rc_context({"svg.hashsalt": "samebits"}):
        figure.savefig(picture, format=path.suffix[1:], dpi=150, metadata=metadata)
    write_atomic(path, picture.getvalue())


def _shown(group: Mapping[str, Result]) -> list[Result]:
    """Picks what to draw.

    Where torch.compile is no peer, that is the yardsticks that would not dwarf the rest.
    """
    if COMPILED in group:
        return [group[name] for name in _COLOURS]
    yardsticks = (result for name, result in group.items() if name not in _COLOURS)
    return [group[EAGER], *(r for r in yardsticks if r.ms < 4 * group[OURS].ms), group[OURS]]


def _label(result: Result, group: Mapping[str, Result]) -> str:
    """Labels a bar. A peer's difference from eager is shown only where we have none."""
    eager, ours = group[EAGER], group[OURS].corr
    digits = 1 if group[OURS].ms >= 10 else 3
    label = f"{result.ms:.{digits}f} ms" if eager.ms >= 0.5 else f"{result.ms * 1e3:.0f} µs"
    if result.impl == OURS:
        label += f": {eager.ms / result.ms:.1f}x eager"
        if result.ceiling and result.wl.clock == "device":
            label += f", {result.ceiling.share:.0%} of the {result.ceiling.kind} ceiling"
    elif result.corr and result.corr.differ and ours and not ours.differ:
        label += f", {result.corr.share_that_differs} of outputs differ"
    return label
