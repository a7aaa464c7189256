"""Runs blocks with no replay."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any


class _Thread(threading.local):
    is_plain = False


thread = _Thread()


@contextmanager
def without_replay() -> Iterator[None]:
    """Makes this thread's blocks launch each kernel themselves."""
    before = thread.is_plain
    try:
        thread.is_plain = True
        yield
    finally:
        thread.is_plain = before


def plainly(block: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    with without_replay():
        return block.forward(*args, **kwargs)
