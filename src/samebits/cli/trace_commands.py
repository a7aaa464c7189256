"""The command that compares two saved traces."""

from pathlib import Path
from typing import Annotated

import typer

from .. import tracing
from ..errors import SamebitsError
from ..support.console import err, out


def diff(
    first: Annotated[Path, typer.Argument(help="A file that `run.save` wrote.")],
    second: Annotated[Path, typer.Argument(help="The same, of another run.")],
    samples: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="I J", help="Compare sample I of the first with J of the second."),
    ] = None,
    calls: Annotated[
        tuple[int, int] | None,
        typer.Option(metavar="M N", help="Compare the model's call M with its call N."),
    ] = None,
) -> None:
    """Name the module at which two traced runs first differ, and exit with 1 if there is one."""
    try:
        found = tracing.compare(first, second, samples, calls)
    except SamebitsError as error:
        err.print(f"error: {error}", style="red")
        raise typer.Exit(2) from None  # As diff(1) does, so that a script can tell.
    if found.difference:
        out.print(str(found.difference))
        raise typer.Exit(1)
    out.print(f"No difference in {found.outputs:,} outputs and {found.gradients:,} gradients.")
    for gap in found.gaps:
        out.print(gap, style="yellow")
