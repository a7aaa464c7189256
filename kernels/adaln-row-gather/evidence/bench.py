"""What adaln-row-gather is timed on, against what, and the fewest bytes that it must move."""

from torch import Tensor

from samebits.bench import Benchmark, Workload

from .spec import HIDDEN, PARTS, Layout, adaln_case, long_runs, per_frame, shuffled


def eager(table: Tensor, timestep_indices: Tensor, token_tags: Tensor) -> list[Tensor]:
    """Makes diffusers' calls alone. The spec's reference also pays for the block around them."""
    rows = timestep_indices * 3 + token_tags
    return [part.index_select(0, rows) for part in table.chunk(len(PARTS), dim=-1)]


def workload(
    direction: str, positions: int, layout: Layout = shuffled, *, headline: bool = False
) -> Workload:
    timesteps = 1024 if layout is per_frame else 3
    name = f"{direction}, S={positions}, {layout.__name__.replace('_', ' ')}"
    case = adaln_case(name, positions, HIDDEN, timesteps=timesteps, layout=layout, full=True)
    backward = direction == "backward"
    row_bytes = len(PARTS) * HIDDEN * case.dtype.itemsize
    # The backward writes every row of the table; the forward reads about one per timestep.
    table_rows = 3 * timesteps if backward else timesteps
    return Workload(
        function="adaln_row_gather",
        case=case,
        eager=eager,
        gradients=["table"] if backward else [],
        bytes_moved=(positions + table_rows) * row_bytes,
        ceiling="read" if backward else "fill",
        shape={"positions": positions, "hidden": HIDDEN, "table_rows": 3 * timesteps},
        headline=headline,
    )


BENCHMARK = Benchmark(
    cuda=[
        workload("forward", 4097),
        workload("forward", 32768, headline=True),
        workload("forward", 32768, per_frame),
        workload("backward", 4097),
        workload("backward", 32768, headline=True),
        workload("backward", 32768, long_runs),
        workload("backward", 32768, per_frame),
        workload("backward", 131072),
    ],
    cpu=[workload("forward", 1024, headline=True), workload("backward", 1024, headline=True)],
)
