"""The `samebits` command. Commands import torch when they run, so that `list` never does."""

import importlib.metadata
import sys
from typing import Annotated

import typer

from ..errors import SamebitsError
from ..support.console import err
from . import hub_commands, kernel_commands, registry_commands, release_commands, trace_commands

app = typer.Typer(
    help="Fast GPU kernels that give the same bits as the PyTorch code they replace.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"samebits {importlib.metadata.version('samebits')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", help="Print the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Declares the options that come before a command."""


app.command("list")(registry_commands.list_ops)
app.command()(kernel_commands.build)
app.command()(kernel_commands.verify)
app.command()(kernel_commands.bench)
app.command()(registry_commands.check)
app.command()(registry_commands.sync)
app.command()(registry_commands.compare)
app.command()(trace_commands.diff)
app.command()(registry_commands.new)
app.command()(registry_commands.freeze)
app.command()(hub_commands.publish)
app.command()(hub_commands.serve)
app.command()(hub_commands.demo)
app.add_typer(release_commands.app, name="release")


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="samebits")
    except (SamebitsError, OSError) as error:
        err.print(f"error: {error}", style="red")
        sys.exit(1)
