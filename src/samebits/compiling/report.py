"""What became of each graph that the backend was given."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass
class GraphReport:
    """What became of one graph. Each count is of operations in the forward, views left out.

    Attributes:
        source: The function that the graph is of, with its file and line.
        fused: Those that Inductor may fuse, by name.
        registry: The calls of the registry's ops, by the op's name.
        eager: Those that run eager's own kernel, by name and reason.
        checked: Whether its first call has given eager's bytes.
        refused: Why the whole graph runs as eager, if it does.
    """

    source: str
    fused: Counter[str] = field(default_factory=Counter)
    registry: Counter[str] = field(default_factory=Counter)
    eager: Counter[tuple[str, str]] = field(default_factory=Counter)
    checked: bool = False
    refused: str | None = None

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        if self.refused:
            yield f"{self.source} runs as eager: {self.refused}"
            return
        state = "its first call had the bytes of eager" if self.checked else "not called yet"
        yield f"{self.source}: {state}"
        groups = {"Fused": self.fused, "In the registry's ops": self.registry}
        for (name, reason), count in self.eager.items():
            groups.setdefault(f"Eager, since {reason}", Counter())[name] = count
        for heading, counts in groups.items():
            if counts:
                yield f"  {heading}: " + ", ".join(f"{n} ({c})" for n, c in counts.most_common())


@dataclass(frozen=True)
class CompileReport:
    graphs: list[GraphReport]

    @property
    def refused(self) -> list[GraphReport]:
        """Returns those that run as eager, whole."""
        return [graph for graph in self.graphs if graph.refused]

    def __str__(self) -> str:
        return "\n".join(map(str, self.graphs)) or "No graph has been compiled."


GRAPHS: list[GraphReport] = []


def compile_report(*, clear: bool = False) -> CompileReport:
    """Says what the backend "samebits" has fused in this process, and what it has left to eager.

    With `clear`, the next report has only the graphs that are compiled from now on.
    """
    report = CompileReport(GRAPHS.copy())
    if clear:
        GRAPHS.clear()
    return report
