"""Limits how long a hub may stay silent, and waits out its rate limits.

huggingface_hub would wait for an answer for ever, and retries only some requests after a 429. Its
one HTTP client serves the whole process, so the hooks here act only inside `patiently`.
"""

import time
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

from huggingface_hub import get_session
from huggingface_hub.utils import _http

from ..support.console import warn

SILENCE_SECONDS = 40.0
RATE_LIMIT_SECONDS = 900.0  # Three of Hugging Face's windows.

T = TypeVar("T")

# Inside `patiently`, when each unanswered request was first made.
_asked: ContextVar[dict[tuple[str, ...], float]] = ContextVar("asked")


class HubTimeoutError(Exception):
    """Not one of the errors after which huggingface_hub tries again."""


class RateLimitError(Exception):
    """The hub answered 429. `seconds` is the wait that it asked for, if it named one."""

    def __init__(self, seconds: float | None) -> None:
        self.seconds = seconds


def silence_message() -> str:
    return f"the hub has not answered for {SILENCE_SECONDS:g} s"


def patiently(call: Callable[[], T], hub: str) -> T:
    """Calls huggingface_hub, and again after each rate limit, for RATE_LIMIT_SECONDS in all."""
    _hooked(get_session())
    # After a refused connection it makes a new client. No public function gives the one that does.
    factory: Any = _http._GLOBAL_CLIENT_FACTORY
    if not isinstance(factory, _Factory):
        _http._GLOBAL_CLIENT_FACTORY = _Factory(factory)
    waited = 0.0
    while True:
        token = _asked.set({})
        try:
            return call()
        except RateLimitError as limit:
            # A hub rounds its reset to seconds. If it names none, each wait doubles the total.
            seconds = 1 + (min(waited, 60) if limit.seconds is None else limit.seconds)
            if waited + seconds > RATE_LIMIT_SECONDS:
                raise
        finally:
            _asked.reset(token)
        warn(f"{hub} limits the rate of requests; waiting {seconds:.0f} s")
        time.sleep(seconds)
        waited += seconds


@dataclass(frozen=True)
class _Factory:
    make: Callable[[], Any]

    def __call__(self) -> Any:
        return _hooked(self.make())


def _hooked(client: Any) -> Any:
    if _before not in client.event_hooks["request"]:
        client.event_hooks["request"].append(_before)
        client.event_hooks["response"].append(_after)
    return client


def _before(request: Any) -> None:
    """Limits each wait for bytes, so a long transfer that keeps moving goes on."""
    if (asked := _asked.get(None)) is None:
        return
    first = asked.setdefault(_key(request), time.monotonic())
    left = first + SILENCE_SECONDS - time.monotonic()
    if left <= 0:
        raise HubTimeoutError(silence_message())
    request.extensions["timeout"] = dict.fromkeys(("connect", "read", "write", "pool"), left)


def _after(response: Any) -> None:
    if (asked := _asked.get(None)) is None:
        return
    if response.status_code == 429:
        raise RateLimitError(_seconds_to_reset(response.headers))
    if response.is_error:  # The pause before the next try is no silence.
        asked.pop(_key(response.request), None)


def _key(request: Any) -> tuple[str, ...]:
    """Identifies a request. A download that goes on from a later byte is a new one."""
    return request.method, str(request.url), request.headers.get("range", "")


def _seconds_to_reset(headers: Any) -> float | None:
    limit = _http.parse_ratelimit_headers(headers)
    if limit and limit.remaining == 0:
        return limit.reset_in_seconds
    after = headers.get("retry-after", "").strip()
    if after.isdecimal():
        return float(after)
    try:
        return max(0.0, (parsedate_to_datetime(after) - datetime.now(UTC)).total_seconds())
    except (TypeError, ValueError):
        return None
