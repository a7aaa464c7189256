"""Results go to standard output; progress and errors go to standard error."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .forks import PRINTING, on_fork

out = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
err = Console(highlight=False, markup=False, emoji=False, soft_wrap=True, stderr=True)


class _Bar:
    """It appears with the first message, so a load that has nothing to do shows nothing."""

    def __init__(self, steps: int, drawn: bool) -> None:
        self.display = Progress(
            BarColumn(bar_width=24),
            TimeElapsedColumn(),
            TextColumn("samebits: {task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not drawn,
        )
        self.task = self.display.add_task("", total=steps)


_bars: list[_Bar] = []
on_fork(after_in_child=_bars.clear)


@contextmanager
def one_bar(steps: int, *, quiet: bool = False) -> Iterator[None]:
    """Shows the progress inside it as one bar on a terminal, and as lines in a log.

    With `quiet` a log gets nothing. Inside another bar, it leaves the showing to that one.
    """
    with PRINTING:
        bar = _Bar(steps, err.is_terminal) if not _bars and (err.is_terminal or quiet) else None
        _bars.extend([bar] if bar else [])
    try:
        yield
    finally:
        if bar:
            with PRINTING:
                _bars.clear()
                if bar.display.live.is_started:
                    bar.display.stop()


def progress(message: str) -> None:
    """Says what is being done now."""
    with PRINTING:
        for bar in _bars:
            bar.display.update(bar.task, description=message)
            bar.display.start()
        if not _bars:
            err.print(message, style="dim")


def step_done() -> None:
    with PRINTING:
        for bar in _bars:
            bar.display.advance(bar.task)


def warn(message: str) -> None:
    """Prints a line that stays, above the bar if there is one."""
    with PRINTING:
        console = _bars[0].display.console if _bars else err
        console.print(message, style="yellow", highlight=False, markup=False, soft_wrap=True)
