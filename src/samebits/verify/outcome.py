"""How a check ends: it returns, raises Failure, or raises Skip. Any other error fails it too."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..errors import SamebitsError
from ..formats.record import Verdict

RAISED = "raised "  # In the message of a Failure that stands for an unexpected error.


class Failure(Exception):
    """The message says what differs, and where."""


class Skip(Exception):
    """The check cannot run here. The message says why."""


def judge(function: str, name: str, check: Callable[[], str | None]) -> Verdict:
    """Runs a check, which may return a note for the record."""
    try:
        with during(""):
            note = check()
    except Skip as reason:
        return Verdict(function=function, check=name, status="skipped", detail=str(reason))
    except Failure as failure:
        return Verdict(function=function, check=name, status="failed", detail=str(failure))
    return Verdict(function=function, check=name, status="passed", detail=note or "")


@contextmanager
def during(what: str) -> Iterator[None]:
    """Says where a failure happened, and makes one of an unexpected error."""
    prefix = f"{what}: " if what else ""
    try:
        yield
    except Skip:
        raise
    except Failure as failure:
        raise Failure(f"{prefix}{failure}") from None
    except Exception as error:
        raise Failure(f"{prefix}{RAISED}{summary(error)}") from error


@contextmanager
def needing_memory() -> Iterator[None]:
    """Skips a check that runs out of memory, for sizes that a smaller machine cannot hold."""
    try:
        yield
    except (RuntimeError, Failure) as error:
        if "out of memory" not in str(error) and "can't allocate memory" not in str(error):
            raise
        raise Skip("this device has too little free memory") from None


def summary(error: BaseException) -> str:
    """Returns the error's type and first line, or all lines of one that is written for users."""
    lines = str(error).strip().splitlines()
    shown = lines if isinstance(error, SamebitsError) else lines[:1]
    return f"{type(error).__name__}: " + "\n".join(shown)
