"""The timings that `samebits bench --record` has kept."""

from collections.abc import Sequence

from ..errors import SamebitsError
from ..formats.record import is_current
from ..formats.results import Result, read_results
from ..packages.registry import Op
from ..support.files import files_in


def newest_run(op: Op, *, even_if_stale: bool = False) -> list[Result]:
    """Returns the newest run of its current sources, on a GPU if there is one, or nothing."""
    runs = [read_results(path) for path in files_in(op.package.benchmarks_dir, "*.jsonl")]
    runs = [run for run in runs if run and run[0].tags.version == op.version]
    if not even_if_stale:
        runs = [run for run in runs if is_current(run[0].tags, op.source_hash, op.code_hash)]
    return max(runs, key=lambda run: (run[0].env.device != "cpu", run[0].ts), default=[])


def recorded(ops: Sequence[Op]) -> list[Result]:
    """Returns each op's newest run.

    Beside ops that have timings, one that never had any is left out.
    """
    chosen = []
    for op in [op for op in ops if files_in(op.package.benchmarks_dir, "*.jsonl")] or ops:
        if not (run := newest_run(op)):
            raise SamebitsError(f"{op.name} has no current timings; run `samebits bench --record`")
        chosen += run
    return chosen
