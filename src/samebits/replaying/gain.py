"""Races a graph with the plain call, since its copies are a loss where the host nearly keeps up."""

import math
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from .lane import Lane

_FIRST_LAUNCHES, _LATER_LAUNCHES, _PLAIN_CALLS = 3, 2, 8  # So many of each are timed.
_UNTIL_RETRIED = 128  # Timed plain calls. Other work on the GPU may have slowed the replays.


class Gain:
    """Compares the host's time for a plain call with the GPU's for a replay. The least count.

    All blocks of one class share it, so that only the first few are captured in vain. A graph's
    first launch is slow, so that can win the race and cannot lose it.
    """

    def __init__(self) -> None:
        self._plain = deque([math.inf], maxlen=_PLAIN_CALLS)
        self._replay, self._first, self._later, self._idle = math.inf, 0, 0, 0
        self._timer: Callable[[], float | None] | None = None

    @property
    def is_lost(self) -> bool:
        return self._later >= _LATER_LAUNCHES and self.may_pay() is False

    def may_pay(self) -> bool | None:
        """Tells whether to capture. None while the GPU is not through with a timed replay."""
        if (timer := self._timer) and (seconds := timer()) is not None:
            self._timer, self._replay = None, min(self._replay, seconds)
        if self._replay < min(self._plain):
            return True
        if self._timer:
            return None
        return self._first < _FIRST_LAUNCHES and self._later < _LATER_LAUNCHES

    def plainly(self, run: Callable[[], Any]) -> Any:
        start, result = perf_counter(), run()
        self._plain.append(perf_counter() - start)
        self._idle += 1
        if self._idle >= _UNTIL_RETRIED:
            self._first = self._later = self._idle = 0
        return result

    def replayed(self, lane: Lane, run: Callable[[], Any], *, is_first: bool) -> Any:
        is_enough = self._first >= _FIRST_LAUNCHES if is_first else self._later >= _LATER_LAUNCHES
        if is_enough or self._timer:
            return run()
        result, self._timer = lane.timed(run)
        self._first, self._later = self._first + is_first, self._later + (not is_first)
        self._idle = 0
        return result
