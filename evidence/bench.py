"""What the layers are timed on: a forward of the whole model. examples/h3.py times a step."""

from samebits.bench import Benchmark, Workload

from .spec import TINY, case, stock


def workload(positions: int, *, full: bool, headline: bool = False) -> Workload:
    """Matrix products set its pace, so the bytes are only those of one pass over the sequence."""
    width = 5376 if full else TINY["hidden_size"]
    return Workload(
        function="layers",
        case=case(f"2 blocks, S={positions}", positions, full=full),
        eager=stock,
        bytes_moved=4 * positions * width,
        ceiling=None,
        shape={"positions": positions, "hidden": width},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[workload(4097, full=True, headline=True)],
    cpu=[workload(256, full=False, headline=True)],
)
