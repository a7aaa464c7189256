"""Where a sequence holds a guide video and a generated one, and how strongly they are tied."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

_POSITIONS = (
    "source_start",
    "source_stop",
    "target_start",
    "target_stop",
    "source_frame_rows",
    "target_frame_rows",
)


@dataclass(frozen=True)
class TemporalPolicy:
    """Makes target queries score source keys lower, the further apart they are in time.

    The target has one frame for each of `frame_times`, which are in seconds. So has the source,
    unless it has `source_frame_times`. A query at the target's time t adds this to its logit for a
    key at the source's time s:

        -min(cap, strength * (max(|t - s| - window, 0) / falloff) ** 2)

    No other pair is biased. The source lies before the target, and starts and stops count rows.
    """

    source_start: int
    source_stop: int
    target_start: int
    target_stop: int
    source_frame_rows: int
    target_frame_rows: int
    frame_times: Sequence[float]
    strength: float = 2.0
    window: float = 0.2
    falloff: float = 0.25
    cap: float = 6.0
    source_frame_times: Sequence[float] | None = None

    def __post_init__(self) -> None:
        for name in _POSITIONS:
            object.__setattr__(self, name, _integer(name, getattr(self, name)))
        for name in ("strength", "window", "falloff", "cap"):
            value = _number(name, getattr(self, name))
            if value < 0 or (value == 0 and name == "falloff"):
                raise _bad(name, value, "more than 0" if name == "falloff" else "0 or more")
            object.__setattr__(self, name, value)
        of_source = "frame_times" if self.source_frame_times is None else "source_frame_times"
        times = {"source": of_source, "target": "frame_times"}
        for name in dict.fromkeys(times.values()):
            object.__setattr__(self, name, _times(name, getattr(self, name)))

        ends = self.source_start, self.source_stop, self.target_start, self.target_stop
        if not 0 <= ends[0] < ends[1] <= ends[2] < ends[3]:
            order = "0 <= source_start < source_stop <= target_start < target_stop"
            raise _bad("the layout", ends, order)
        for video, rows in (("source", ends[1] - ends[0]), ("target", ends[3] - ends[2])):
            each, frames = getattr(self, f"{video}_frame_rows"), len(getattr(self, times[video]))
            if each * frames != rows:
                raise ValueError(
                    f"TemporalPolicy: the {video} has {rows} rows; expected {each * frames}, for "
                    f"{frames} {times[video]} and {video}_frame_rows={each}"
                )


def _bad(name: str, value: object, expected: str) -> ValueError:
    return ValueError(f"TemporalPolicy: {name} is {value!r}; expected {expected}")


def _integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise _bad(name, value, "an integer") from None


def _number(name: str, value: Any) -> float:
    try:
        if math.isfinite(value):
            return float(value)
    except (TypeError, ValueError):
        pass
    raise _bad(name, value, "a finite number")


def _times(name: str, given: Any) -> tuple[float, ...]:
    try:
        times = tuple(_number(f"{name}[{i}]", time) for i, time in enumerate(given))
    except TypeError:
        raise _bad(name, given, "a sequence of seconds") from None
    for i, (earlier, later) in enumerate(pairwise(times), start=1):
        if later <= earlier:
            raise _bad(f"{name}[{i}]", later, f"more than the one before it, {earlier}")
    return times
