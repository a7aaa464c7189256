"""The commands that involve a hub."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..formats.manifest import check_org
from ..hub import UPLOAD_LIMIT_MIB, require_extra
from ..support.console import err, out
from .options import From, Ops, device_of, select

if TYPE_CHECKING:
    from ..publish.upload import Upload


def publish(
    ops: Ops = None,
    builds: From = None,
    org: Annotated[
        str | None, typer.Option(help="By default the pin's, or else build.toml's.")
    ] = None,
    endpoint: Annotated[
        str | None,
        typer.Option(metavar="URL", help="By default the pin's, HF_ENDPOINT, or Hugging Face."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check, but write nothing.")] = False,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite also what this registry never pinned.")
    ] = False,
) -> None:
    """Upload proved builds to a hub, after what they need, and pin them in the registry."""
    check_org(org)
    chosen = select(ops, to_write=True)
    require_extra("huggingface-hub", "pyelftools")
    from ..publish.batch import Batch

    batch = Batch(chosen, builds, org, endpoint, dry_run=dry_run, replace=replace)
    for upload in batch.uploads:
        for warning in upload.warnings:
            err.print(f"warning: {warning}", style="yellow")
        outcome = "would be published" if dry_run else f"is pinned to commit {batch.send(upload)}"
        _report(upload, outcome)


def _report(upload: "Upload", outcome: str) -> None:
    release, changes = upload.release, upload.changes
    out.print(f"{upload.repository}, branch {release.branch}, {outcome}")
    for name in changes.pinned:
        changed = any(path.startswith(f"build/{name}/") for path in (*changes.add, *changes.delete))
        out.print(f"  {'upload' if changed else 'unchanged'}: {name}")
    for name in changes.others:
        out.print(f"  left but not pinned, since this registry did not publish it: {name}")
    for name in changes.deleted_variants:
        out.print(f"  delete, as not proved of these sources: {name}")


def serve(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Where the hub keeps its kernels.")],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8765,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    upload_limit: Annotated[
        int, typer.Option(min=1, metavar="MIB", help="The most that one commit may send.")
    ] = UPLOAD_LIMIT_MIB,
) -> None:
    """Run a kernel hub. Writes need SAMEBITS_HUB_TOKEN; with none set it is read-only."""
    require_extra("dulwich", "starlette", "uvicorn")
    from ..hub.client import write_token
    from ..hub.server import Hub

    token = write_token()
    hub = Hub(folder, token, host, port, upload_limit * 2**20)
    print(
        f"Serving {folder} {'for reads and writes' if token else 'read-only'} at {hub.url}",
        flush=True,
    )
    hub.run()


def demo(
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Show every check, and time every package.")
    ] = False,
) -> None:
    """Build, prove, publish and load a model's packages, then time the patched model."""
    from .demo import run

    run(select(None), device_of(None), verbose=verbose)
