"""What `measure` returns."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Measurement:
    """Each count is of output elements unlike the first stock run's, in the run that has the most.

    Attributes:
        differ: The count for the patched runs.
        stock_differ: The count for the later stock runs. Unless it is 0, `differ` proves nothing.
        elements: How many the outputs have.
        stock_ms: The median time of a stock forward, as `patched_ms` is of a patched one.
        runs: How many runs of each were timed.
        error: The norm of the outputs' difference from stock's, over the norm of stock's.
    """

    differ: int
    stock_differ: int
    elements: int
    stock_ms: float
    patched_ms: float
    runs: int
    error: float = 0.0

    def __str__(self) -> str:
        lines = [f"{self.differ:,} of {self.elements:,} output elements differ from stock."]
        if self.differ:
            lines.append(f"Their relative error is {self.error:.2g}.")
        if self.stock_differ:
            lines.append(
                "That says nothing about the patch, since the stock model does not repeat itself: "
                f"{self.stock_differ:,} differ between its own runs."
            )
        runs = f"medians of {self.runs} runs each" if self.runs > 1 else "one run each"
        lines.append(
            f"Stock takes {self.stock_ms:,.2f} ms and patched {self.patched_ms:,.2f} ms: "
            f"{self.stock_ms / self.patched_ms:.2f} times the speed ({runs})."
        )
        return "\n".join(lines)
