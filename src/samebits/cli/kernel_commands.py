"""The commands that build and run kernels."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from .. import build as builder
from .. import upkeep
from ..console import out, progress
from ..errors import SamebitsError
from ..files import cache_dir, write_atomic
from ..load import open_kernel
from ..manifest import Backend
from ..registry import Op, Registry, nearest_registry
from . import tables


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


Ops = Annotated[list[str] | None, typer.Argument(metavar="[OP]...", help="By default every op.")]
DeviceOption = Annotated[Device | None, typer.Option(help="By default cuda if there is a GPU.")]
From = Annotated[
    Path | None, typer.Option("--from", metavar="DIR", help="Use the builds in DIR/OP/build.")
]
Save = Annotated[bool, typer.Option("--record", help="Save the results in the package.")]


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
    for op in _select(ops):
        chosen = _backend(backend or (Device.cuda if arch else None))
        variant = builder.build(op.package, chosen, arch or ())
        print(builder.install(variant, (out_dir or cache_dir() / "kernels") / op.name))


def verify(
    ops: Ops = None,
    builds: From = None,
    device: DeviceOption = None,
    quick: Annotated[bool, typer.Option("--quick", help="Small cases, no torch.compile.")] = False,
    save: Save = False,
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE:FUNCTION", help="Judge this implementation too. Repeatable."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the records as a list.")] = False,
) -> None:
    """Check every claim and every kind of fault. Exits with 1 if one fails."""
    if quick and save:
        raise SamebitsError("a record comes from a complete run; drop --quick or --record")
    selected, chosen = _select(ops, to_write=save), _device(device)
    from ..verify import rivals
    from ..verify import verify as run

    if against and len(selected) != 1:
        raise SamebitsError("--against compares with one op; name it: samebits verify OP --against")
    sources = [rivals.Source.parse(text, selected[0].package.spec) for text in against or ()]
    records = []
    for op in selected:
        variant, module = open_kernel(op.package, chosen, builds)
        progress(f"Verifying {op.name} on {chosen}")
        record = run(op, variant, module, chosen, quick=quick)
        if sources:
            judged = [rivals.judge(op.package, variant, s, chosen, quick=quick) for s in sources]
            record = record.model_copy(update={"against": judged})
        records.append(record)
        if not as_json:
            tables.show_record(record)
        if save:
            progress(f"Wrote {record.write(op.package.records_dir)}")
            upkeep.update_registry(Registry(op.registry.path))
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
) -> None:
    """Check each workload's outputs, then time the op, its peers and the ceiling."""
    selected = _select(ops, to_write=save)
    from ..bench import plot as chart
    from ..bench.results import to_lines
    from ..bench.run import Bench

    if plot:
        chart.require_drawable(plot)
    if save or as_json or not plot:
        chosen = _device(device)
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


def demo() -> None:
    """Build, prove, load and run every op, on the GPU if there is one."""
    selected, device = _select(None), _device(None)
    from ..bench.run import Bench
    from ..verify import verify as run

    builds = cache_dir() / "kernels"
    for op in selected:
        out.print("1. Build", style="bold")
        out.print(str(builder.install(builder.build(op.package, device), builds / op.name)))

        out.print("\n2. Load with the stock kernels.get_kernel", style="bold")
        variant, module = open_kernel(op.package, device, builds)
        out.print(f"LOCAL_KERNELS={op.repo_id}={builds / op.name}")
        arguments = f'version={op.version}, backend="{device}", trust_remote_code=True'
        out.print(f'get_kernel("{op.repo_id}", {arguments})')

        out.print("\n3. Prove it on this machine", style="bold")
        record = run(op, variant, module, device, quick=True)
        tables.show_record(record)
        if record.failures:
            raise typer.Exit(1)

        out.print("\n4. Run it beside eager PyTorch", style="bold")
        tables.show_results(Bench(op.package, variant, module, device, brief=True).run())

    out.print("\nWhat the registry has on record", style="bold")
    tables.show_ops(selected)


def _select(names: list[str] | None, *, to_write: bool = False) -> list[Op]:
    registry = nearest_registry(to_write=to_write)
    if not registry.contents.ops:
        raise SamebitsError(f"{registry.path} lists no op; add a package and run `samebits sync`")
    return registry.select(names)


def _backend(chosen: Device | None) -> Backend:
    if chosen is None:
        return builder.default_backend()
    return "cuda" if chosen is Device.cuda else "cpu"


def _device(chosen: Device | None) -> Backend:
    """Refuses a missing GPU before any time goes into a build."""
    from ..verify.environment import torch_device

    device = _backend(chosen)
    torch_device(device)
    return device
