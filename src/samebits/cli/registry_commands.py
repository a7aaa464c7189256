"""The commands that read and maintain the registry."""

import json
from pathlib import Path
from typing import Annotated

import typer

from .. import scaffold
from ..errors import SamebitsError
from ..formats import machines
from ..formats.record import is_current
from ..packages import freezing, upkeep
from ..packages.locate import nearest_registry
from ..support.console import err, out
from . import tables
from .options import Ops, select


def list_ops(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[OP]...", help="Show these in full. OP@N is one version."),
    ] = None,
    in_full: Annotated[bool, typer.Option("--all", help="Show every package in full.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show the packages and their status on each device. With names, their claims too."""
    ops = nearest_registry().loadable_versions(names)
    if not as_json:
        (tables.show_ops if names or in_full else tables.show_summary)(ops)
        return
    entries = [
        {
            "name": op.name,
            "version": op.version,
            "repo_id": op.repo_id,
            "records": [{"device": device, "status": status} for device, status in op.statuses()],
            "unproved": [
                {"function": function, "kind": kind, "tensor": tensor, "devices": devices}
                for (function, kind, tensor), devices in op.unproved().items()
            ],
        }
        for op in ops
    ]
    print(json.dumps(entries, indent=2))


def check() -> None:
    """Find what is out of date, and what `publish` would refuse in the packages."""
    from ..publish.plan import refusals_in  # It imports huggingface_hub, which is slow.

    registry = nearest_registry()
    if problems := upkeep.check(registry) or refusals_in(registry):
        err.print("\n".join(problems), style="red")
        raise typer.Exit(1)
    for op in registry.select(None):
        for device, status in op.statuses():
            if status != "verified":
                out.print(f"note: {op.name} is {status} on {device}")
        if (pin := op.entry.published) and not is_current(pin, op.source_hash, op.code_hash):
            out.print(
                f"note: {op.name} has changed since it was published; get_kernel loads the pin. "
                "`samebits publish --dry-run` compares its bytes with those on the hub"
            )
    out.print(f"{registry.path} is up to date")


def sync() -> None:
    """Link the shared files and rewrite the registry from the packages."""
    written = upkeep.sync(nearest_registry(to_write=True, create=True))
    out.print("\n".join(f"wrote {path}" for path in written) or "nothing to change")


def freeze(ops: Ops = None) -> None:
    """Keep each op's version loadable, with no hub, after its folder has moved on."""
    for op in select(ops, to_write=True):
        out.print(f"wrote {freezing.freeze(op)}")


def compare(
    one: Annotated[Path, typer.Argument(help="What `verify --quick --json` printed.")],
    other: Annotated[Path, typer.Argument(help="The same, from another machine.")],
) -> None:
    """Name the ops whose bytes differ between two machines. Exits with 1 unless all agree."""
    report = machines.compare(one, other)
    out.print("\n".join(report.lines))
    if not report.agree:
        raise typer.Exit(1)


def new(
    name: Annotated[str, typer.Argument(help="Lower-case words with dashes.")],
    org: Annotated[
        str | None, typer.Option(help="For its repo id. By default that of the other ops.")
    ] = None,
    triton: Annotated[bool, typer.Option("--triton", help="In Triton, not CUDA C++.")] = False,
    python: Annotated[bool, typer.Option("--python", help="In Python, on torch's ops.")] = False,
    model: Annotated[
        str | None, typer.Option(metavar="MODULE:CLASS", help="A model package for this class.")
    ] = None,
    config: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="A setting of the small model. Repeatable."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input", metavar="NAME=PYTHON", help="Its input, such as x=normal(2, 8). Repeatable."
        ),
    ] = None,
) -> None:
    """Start a working op or model package in the nearest registry, or in a new one here."""
    if triton + python + (model is not None) > 1:
        raise SamebitsError("choose one of --triton, --python and --model")
    if model is not None:
        from ..scaffold.model import create_model  # It imports torch.

        folder = create_model(name, org, model, config or (), inputs or ())
    elif config or inputs:
        raise SamebitsError("--config and --input are for a model package; add --model")
    else:
        folder = scaffold.create(name, org, "triton" if triton else "python" if python else "cuda")
    out.print(f"wrote {folder}")
    out.print(f"next: edit it, then run `samebits sync` and `samebits verify {name} --record`")
