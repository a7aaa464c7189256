"""How long a hub may stay silent. huggingface_hub itself would wait for ever, and then try again.

Its one HTTP client serves the whole process, so a hook on it limits the requests of samebits alone.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from huggingface_hub import get_session

SECONDS = 40.0

# Inside `limited`, when each request was first made.
_asked: ContextVar[dict[tuple[str, str], float]] = ContextVar("asked")


class HubTimeoutError(Exception):
    """Not one of the errors after which huggingface_hub tries again."""


def complaint() -> str:
    return f"the hub has not answered for {SECONDS:g} s"


@contextmanager
def limited() -> Iterator[None]:
    hooks = get_session().event_hooks["request"]
    if _limit not in hooks:
        hooks.append(_limit)
    token = _asked.set({})
    try:
        yield
    finally:
        _asked.reset(token)


def _limit(request: Any) -> None:
    """The limit is on each wait for bytes, so a long transfer that keeps moving goes on."""
    if (asked := _asked.get(None)) is None:
        return
    first = asked.setdefault((request.method, str(request.url)), time.monotonic())
    left = first + SECONDS - time.monotonic()
    if left <= 0:
        raise HubTimeoutError(complaint())
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), left)
