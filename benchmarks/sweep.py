"""Times every family as people use it: stock, compiled, patched, and replayed in a CUDA graph.

    python -m benchmarks.sweep [ROWS ...]

Each of ROWS picks the rows whose names have all of its words, as flux/small or lora/training does.
"""

import argparse
import datetime
import gc
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import torch

from samebits.errors import SamebitsError
from samebits.loading import open_registry
from samebits.packages.registry import Op
from samebits.support.console import progress
from samebits.support.torch_private import lift_recompile_limit
from samebits.verify.outcome import Skip, needing_memory, summary

from . import forwards, models, pipelines, results
from .race import Settings
from .results import COMPILED, REPLAYED, Result

T = TypeVar("T")
Row = forwards.Forward | pipelines.Request


def rows_of(family: str) -> dict[str, Row]:
    """Names its rows, in the order in which they can share one model."""
    rows: list[Row] = [*pipelines.rows(family), *forwards.rows()]
    return {"/".join((family, *row.words)): row for row in rows}


def picked(names: Sequence[str], patterns: Sequence[str]) -> set[str]:
    """Returns the names that any pattern picks. A pattern that picks none is an error."""
    found = set()
    for pattern in patterns:
        own = {name for name in names if set(pattern.split("/")) <= set(name.split("/"))}
        if not own:
            raise SamebitsError(f"no row has all the words of {pattern!r}; --list shows the rows")
        found |= own
    return found


def sweep(op: Op, rows: Mapping[str, Row], settings: Settings) -> Iterator[Result]:
    """Yields the result of each of a family's rows. Its model is built once."""
    progress(f"Building {op.name}")
    torch.manual_seed(0)
    build = partial(models.build, op, settings.device, tiny=settings.tiny, shared=settings.shared)
    denoiser, unbuilt = _attempt(build)
    for name, row in rows.items():
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        about = {"row": name, "setup": describe(settings), "time": now}
        if denoiser is None:
            yield Result.model_validate(about | unbuilt)
            continue
        _release(settings.device)
        progress(f"Timing {name}")
        figures, why_not = _attempt(partial(row.run, denoiser, settings))
        size = sum(weight.nbytes for weight in denoiser.model.parameters())
        found = {"model": f"{denoiser.title}, {size / 1e9:.1f} GB", "figures": figures or {}}
        yield Result.model_validate(about | found | why_not)


def describe(settings: Settings) -> str:
    is_gpu = settings.device.type == "cuda"
    device = torch.cuda.get_device_name(settings.device) if is_gpu else "CPU"
    size = "tiny models" if settings.tiny else "real depth" + ", shared weights" * settings.shared
    return f"{device}, torch {torch.__version__}, {size}, compiled by {settings.backend}"


def _attempt(work: Callable[[], T]) -> tuple[T | None, dict[str, str]]:
    """Returns what it makes, or else why a row is skipped or has failed."""
    try:
        with needing_memory():
            return work(), {}
    except Skip as reason:
        return None, {"skipped": str(reason)}
    except Exception as error:
        return None, {"failed": summary(error)}


def _release(device: torch.device) -> None:
    """Frees earlier graphs and memory. It raises after a fault of the GPU, which ends the sweep."""
    torch.compiler.reset()
    if device.type == "cuda":
        gc.collect()
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()


def _record(found: Iterator[Result], path: Path) -> None:
    for result in found:
        results.append(path, result)
        for note in results.notes(result):
            progress(note)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.sweep",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROWS", help="the rows to time; by default, all")
    add("--skip", action="append", default=[], metavar="ROWS", help="leave these rows out")
    add("--list", action="store_true", help="print the rows' names, and time nothing")
    add("--table", action="store_true", help="print the results so far, and time nothing")
    add("--out", type=Path, default=Path("sweep.jsonl"), help="the file that gets each result")
    add("--resume", action="store_true", help="leave out the rows that the file has times for")
    add("--without", action="append", default=[], choices=[COMPILED, REPLAYED], help="a peer")
    add("--backend", default="inductor", help="torch.compile's backend")
    add("--turns", type=int, default=3, help="of each contender; the median counts")
    add("--turn-ms", type=float, default=500, help="the least time of a turn")
    add("--shared", action="store_true", help="let the blocks share their weights' memory")
    add("--tiny", action="store_true", help="use tiny models, as it always does with no GPU")
    return parser


def _main(options: argparse.Namespace) -> bool:
    """Returns whether every picked row ran, or was skipped, and kept its bytes."""
    if options.turns < 1:
        raise SamebitsError(f"--turns is {options.turns}; expected at least 1")
    if options.table and not options.out.exists():
        raise SamebitsError(f"{options.out} does not exist; name a sweep's results with --out")
    ops = models.families(open_registry(None))
    rows = {family: rows_of(family) for family in ops}
    every = [name for own in rows.values() for name in own]
    names = (picked(every, options.rows) or set(every)) - picked(every, options.skip)
    if options.list:
        print(*(name for name in every if name in names), sep="\n")
        return True

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    tiny = options.tiny or device.type == "cpu"
    settings = Settings(
        device,
        tiny,
        options.backend,
        options.without,
        options.turns,
        options.turn_ms,
        options.shared,
    )

    def so_far() -> list[Result]:
        found = [each for each in results.read(options.out) if each.row in names]
        return [each for each in found if options.table or each.setup == describe(settings)]

    timed = {each.row for each in so_far() if each.figures}
    wanted = set() if options.table else names - timed if options.resume else names
    try:
        for family, op in ops.items():
            own = {name: row for name, row in rows[family].items() if name in wanted}
            if own:
                _release(device)
                _record(sweep(op, own, settings), options.out)
    finally:
        print(results.table(so_far()))
    return not any(each.is_wrong for each in so_far())


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    try:
        return 0 if _main(parser.parse_args(arguments)) else 1
    except SamebitsError as error:
        parser.error(str(error))


if __name__ == "__main__":
    lift_recompile_limit()
    sys.exit(main())
