"""Results go to standard output; progress and errors go to standard error."""

from rich.console import Console

out = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
err = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, stderr=True)


def progress(message: str) -> None:
    err.print(message, style="dim")
