"""What `measure` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Component:
    """One model of a pipeline: its calls in a request, and the median of their total time."""

    calls: int
    stock_ms: float
    patched_ms: float


@dataclass(frozen=True)
class Measurement:
    """Each count is of output elements unlike the first stock run's, in the run that has the most.

    Attributes:
        differ: The count for the patched runs.
        stock_differ: The count for the later stock runs. Unless it is 0, `differ` proves nothing.
        elements: How many the outputs have.
        stock_ms: The median time of a stock run, as `patched_ms` is of a patched one.
        runs: How many runs of each were timed.
        error: The norm of the outputs' difference from stock's, over the norm of stock's.
        components: For a pipeline, each model that the request calls, in the order of the calls.
        stock_peak_bytes: For a pipeline on a GPU, the most that torch holds there in a stock
            request, with the weights. `patched_peak_bytes` is the same for a patched one.
        compiled: Empty, unless there is no package and the compile backend has stood in for the
            patch. Then it says what was compiled of each component. A model alone has the name "".
        unpatched: The components that ran as stock on both sides, since they have no layer.
    """

    differ: int
    stock_differ: int
    elements: int
    stock_ms: float
    patched_ms: float
    runs: int
    error: float = 0.0
    components: Mapping[str, Component] = field(default_factory=dict, hash=False)
    stock_peak_bytes: int | None = None
    patched_peak_bytes: int | None = None
    compiled: Mapping[str, str] = field(default_factory=dict, hash=False)
    unpatched: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        ours = "compiled" if self.compiled else "patched"
        if self.compiled:
            yield 'There is no package for it, so this measures torch.compile(backend="samebits").'
            if parts := [f"{name} ({what})" for name, what in self.compiled.items() if name]:
                yield f"Compiled: {', '.join(parts)}."
        yield f"{self.differ:,} of {self.elements:,} output elements differ from stock."
        if self.differ:
            yield f"Their relative error is {self.error:.2g}."
        if self.stock_differ:
            yield (
                f"That says nothing about the {'backend' if self.compiled else 'patch'}, since the "
                f"stock model does not repeat itself: {self.stock_differ:,} differ between its own "
                "runs."
            )
        runs = f"medians of {self.runs} runs each" if self.runs > 1 else "one run each"
        yield (
            f"Stock takes {self.stock_ms:,.2f} ms and {ours} {self.patched_ms:,.2f} ms: "
            f"{self.stock_ms / self.patched_ms:.2f} times the speed ({runs})."
        )
        if self.stock_peak_bytes is not None and self.patched_peak_bytes is not None:
            yield (
                f"The GPU's memory peaks at {self.stock_peak_bytes / 1e9:.2f} GB stock and "
                f"{self.patched_peak_bytes / 1e9:.2f} GB {ours}."
            )
        if self.unpatched:
            yield f"Stock code ran on both sides in: {', '.join(self.unpatched)}."
        if self.components:
            yield ""
            yield from self._table(ours)

    def _table(self, ours: str) -> Iterator[str]:
        rows = [("Component", "Calls", "Stock, ms", f"{ours.capitalize()}, ms")]
        stock_rest, patched_rest = self.stock_ms, self.patched_ms
        for name, each in self.components.items():
            rows.append((name, f"{each.calls:,}", _ms(each.stock_ms), _ms(each.patched_ms)))
            stock_rest, patched_rest = stock_rest - each.stock_ms, patched_rest - each.patched_ms
        rows.append(("the rest", "", _ms(stock_rest), _ms(patched_rest)))
        first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
        for name, *figures in rows:
            yield "   ".join([name.ljust(first), *map(str.rjust, figures, widths)])


def _ms(value: float) -> str:
    """Formats a time. Medians of parts may add up to a little more than the whole's."""
    return f"{max(value, 0):,.2f}"
