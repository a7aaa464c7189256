"""Races a graph with the plain call, since its copies are a loss where the host nearly keeps up."""

import math
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any

from .lane import Lane

_TRIALS = 3  # A graph's first launch is slow.
_PLAIN_CALLS = 8


class Gain:
    """Compares the host's time for a plain call with the GPU's for a replay. The least count.

    All blocks of one class share it, so that only the first few are captured in vain.
    """

    def __init__(self) -> None:
        self._plain = deque([math.inf], maxlen=_PLAIN_CALLS)
        self._replay, self._trials = math.inf, 0
        self._timer: Callable[[], float | None] | None = None

    def may_pay(self) -> bool | None:
        """Returns None while the GPU is not through with the replay that will tell."""
        if (timer := self._timer) and (seconds := timer()) is not None:
            self._timer, self._replay = None, min(self._replay, seconds)
            self._trials += 1
        if self._replay < min(self._plain):
            return True
        return None if self._timer else self._trials < _TRIALS

    def plainly(self, run: Callable[[], Any]) -> Any:
        start, result = perf_counter(), run()
        self._plain.append(perf_counter() - start)
        return result

    def replayed(self, lane: Lane, run: Callable[[], Any]) -> Any:
        if self._timer or self._trials >= _TRIALS:
            return run()
        result, self._timer = lane.timed(run)
        return result
