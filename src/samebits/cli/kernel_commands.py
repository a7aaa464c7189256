"""The commands that build and run kernels."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .. import build as builder
from ..build.importer import import_variant, open_kernel
from ..errors import SamebitsError
from ..loading.resolver import resolve
from ..packages import lockfile
from ..packages.package import FrozenPackage
from ..packages.registry import Registry, with_dependencies
from ..support.cache import default_builds
from ..support.console import progress
from ..support.files import write_atomic
from . import tables
from .options import Device, DeviceOption, From, Ops, Save, backend_of, device_of, select


class Rows(StrEnum):
    headlines = "headlines"
    all = "all"


def build(
    ops: Ops = None,
    backend: DeviceOption = None,
    arch: Annotated[
        list[str] | None, typer.Option(help="Only this CUDA architecture, such as 9.0. Repeatable.")
    ] = None,
    out_dir: Annotated[
        Path | None, typer.Option("--out", metavar="DIR", help="By default the user's cache.")
    ] = None,
) -> None:
    """Compile ops to DIR/OP/build/VARIANT, and print those paths. No GPU is needed."""
    packages = [op.package for op in with_dependencies(select(ops))]
    variants = builder.build_all(
        packages, backend_of(backend or (Device.cuda if arch else None)), arch or ()
    )
    for package, variant in zip(packages, variants, strict=True):
        print(builder.install(variant, (out_dir or default_builds()) / package.label))


def verify(
    ops: Ops = None,
    builds: From = None,
    device: DeviceOption = None,
    quick: Annotated[bool, typer.Option("--quick", help="Small cases, no torch.compile.")] = False,
    save: Save = False,
    pinned: Annotated[
        bool, typer.Option("--pinned", help="Check what get_kernel loads, not today's sources.")
    ] = False,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Judge this implementation too. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the records as a list.")] = False,
) -> None:
    """Check every claim and every kind of fault. Exits with 1 if one fails."""
    if quick and save:
        raise SamebitsError("a record comes from a complete run; drop --quick or --record")
    if pinned and (builds or save or against):
        raise SamebitsError("--pinned goes with none of --from, --record and --against")
    selected, chosen = select(ops, to_write=save), device_of(device)
    from ..verify import rivals
    from ..verify import verify as run

    if against and len(selected) != 1:
        raise SamebitsError("--against compares with one op; name it: samebits verify OP --against")
    if against and isinstance(selected[0].package, FrozenPackage):
        raise SamebitsError("--against compares with an op's newest version; drop the @")
    sources = [rivals.Source.parse(text, selected[0].package.spec) for text in against or ()]
    records = []
    for op in selected:
        if pinned:
            *_, (op, variant) = resolve(op, chosen, pinned=True)
            module = import_variant(variant)
        else:
            variant, module = open_kernel(op.package, chosen, builds)
        progress(f"Verifying {op.name} on {chosen}")
        record = run(op, variant, module, chosen, quick=quick)
        if sources:
            judged = [rivals.judge(op.package, builds, s, chosen, quick=quick) for s in sources]
            record = record.model_copy(update={"against": judged})
        records.append(record)
        if not as_json:
            tables.show_record(record)
        if save:
            progress(f"Wrote {record.write(op.package.records_dir)}")
            lockfile.update_registry(Registry(op.registry.path))
    if as_json:
        print("[" + ",\n".join(record.to_json() for record in records) + "]")
    if any(record.failures for record in records):
        raise typer.Exit(1)


def bench(
    ops: Ops = None,
    builds: From = None,
    device: DeviceOption = None,
    save: Save = False,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the recorded results. Alone, it times nothing."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON Lines.")] = False,
    table: Annotated[
        Rows | None,
        typer.Option(
            help="Print the models' recorded results in Markdown. Alone, it times nothing."
        ),
    ] = None,
) -> None:
    """Check each workload's outputs, then time the op, its peers and the ceiling."""
    selected = select(ops, to_write=save)
    from ..bench import plot as chart
    from ..bench.run import Bench
    from ..bench.table import model_table
    from ..formats.results import to_lines

    if plot:
        chart.require_drawable(plot)
    if save or as_json or not (plot or table):
        chosen = device_of(device)
        for op in selected:
            kernel = open_kernel(op.package, chosen, builds)
            timed = Bench(op.package, *kernel, chosen, brief=False)
            results = timed.run()
            if as_json:
                print(to_lines(results), end="")
            else:
                tables.show_results(results)
            if save and timed.skipped:
                raise SamebitsError(
                    f"a record needs every workload, and {timed.skipped[0]} was skipped"
                )
            if save:
                write_atomic(timed.path, to_lines(results))
                progress(f"Wrote {timed.path}")
    if plot:
        chart.draw(chart.recorded(selected), plot)
        progress(f"Wrote {plot}")
    if table:
        print(model_table(selected, headlines=table == Rows.headlines))
