"""The command that compares two saved traces."""

from pathlib import Path
from typing import Annotated

import typer

from .. import tracing
from ..errors import SamebitsError
from ..support.console import err, out

_SAME, _DIFFERENT, _TROUBLE = range(3)  # As diff(1) has them.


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
    forward_only: Annotated[
        bool, typer.Option("--forward-only", help="Compare no gradients.")
    ] = False,
) -> None:
    """Name the module at which two traced runs first differ.

    Exit with 0 if they agree, 1 if they differ, and 2 if anything could not be read or compared.
    """
    try:
        status = _report(tracing.compare(first, second, samples, calls, forward_only))
    except BaseException as error:  # Left alone, it would exit with 1, which means a difference.
        cause = error if isinstance(error, SamebitsError) else f"no comparison: {error!r}"
        status = _TROUBLE
        error.__traceback__ = None  # Its frames may hold all the memory that there is.
        err.print(f"error: {cause}", style="red")
    raise typer.Exit(status)


def _report(found: tracing.Comparison) -> int:
    """Prints it, and returns the exit status."""
    if found.difference:
        out.print(str(found.difference))
        return _DIFFERENT
    out.print(found.agreement)
    for line in (*found.gaps, *found.one_sided, *found.left_out):
        out.print(line, style="yellow")
    return _TROUBLE if found.gaps or found.one_sided else _SAME
