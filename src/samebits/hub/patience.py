"""How long a hub may stay silent. huggingface_hub itself would wait for ever, and then try again.

Its one HTTP client serves the whole process, so a hook on it limits the requests of samebits alone.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from huggingface_hub import get_session
from huggingface_hub.utils import _http

SECONDS = 40.0

# Inside `limited`, when each request was first made.
_asked: ContextVar[dict[tuple[str, ...], float]] = ContextVar("asked")


class HubTimeoutError(Exception):
    """Not one of the errors after which huggingface_hub tries again."""


def complaint() -> str:
    return f"the hub has not answered for {SECONDS:g} s"


@contextmanager
def limited() -> Iterator[None]:
    _hooked(get_session())
    # After a refused connection it makes a new client. No public function gives the one that does.
    factory: Any = _http._GLOBAL_CLIENT_FACTORY
    if not isinstance(factory, _Factory):
        _http._GLOBAL_CLIENT_FACTORY = _Factory(factory)
    token = _asked.set({})
    try:
        yield
    finally:
        _asked.reset(token)


@dataclass(frozen=True)
class _Factory:
    make: Callable[[], Any]

    def __call__(self) -> Any:
        return _hooked(self.make())


def _hooked(client: Any) -> Any:
    if _limit not in client.event_hooks["request"]:
        client.event_hooks["request"].append(_limit)
    return client


def _limit(request: Any) -> None:
    """The limit is on each wait for bytes, so a long transfer that keeps moving goes on."""
    if (asked := _asked.get(None)) is None:
        return
    # A download that goes on from a later byte is a new request.
    what = request.method, str(request.url), request.headers.get("range", "")
    first = asked.setdefault(what, time.monotonic())
    left = first + SECONDS - time.monotonic()
    if left <= 0:
        raise HubTimeoutError(complaint())
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), left)
