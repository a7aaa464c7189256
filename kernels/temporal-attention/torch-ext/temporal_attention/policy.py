"""Where a sequence holds a guide video and a generated one, and how strongly they are tied."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, cycle, islice, pairwise
from typing import Any

_POSITIONS = (
    "source_start",
    "source_stop",
    "target_start",
    "target_stop",
    "source_frame_rows",
    "target_frame_rows",
)
# The video frames that each of H3's latent frames stands for, over and over.
_H3_FRAMES_PER_LATENT = (1, 4, 4, 4, 4)


@dataclass(frozen=True)
class TemporalPolicy:
    """Makes target queries score source keys lower, the further apart they are in time.

    Both videos have one frame for each of `frame_times`, which are in seconds. A query in the
    target's frame u adds this to its logit for a key in the source's frame v:

        -min(cap, strength * (max(|t[u] - t[v]| - window, 0) / falloff) ** 2)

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

    def __post_init__(self) -> None:
        for name in _POSITIONS:
            object.__setattr__(self, name, _integer(name, getattr(self, name)))
        for name in ("strength", "window", "falloff", "cap"):
            value = _number(name, getattr(self, name))
            if value < 0 or (value == 0 and name == "falloff"):
                raise _bad(name, value, "more than 0" if name == "falloff" else "0 or more")
            object.__setattr__(self, name, value)
        object.__setattr__(self, "frame_times", _times(self.frame_times))

        ends = self.source_start, self.source_stop, self.target_start, self.target_stop
        if not 0 <= ends[0] < ends[1] <= ends[2] < ends[3]:
            order = "0 <= source_start < source_stop <= target_start < target_stop"
            raise _bad("the layout", ends, order)
        for video, rows in (("source", ends[1] - ends[0]), ("target", ends[3] - ends[2])):
            each, frames = getattr(self, f"{video}_frame_rows"), len(self.frame_times)
            if each * frames != rows:
                raise ValueError(
                    f"TemporalPolicy: the {video} has {rows} rows; expected {each * frames}, for "
                    f"{frames} frame_times and {video}_frame_rows={each}"
                )


def h3_frame_times(latent_frames: int, fps: float = 24) -> tuple[float, ...]:
    """The second at which each latent frame of a MiniMax-H3 clip begins.

    A clip of 17 n + 5 video frames has 5 n + 2 latent frames.
    """
    if not hasattr(latent_frames, "__index__") or latent_frames < 1 or not 0 < fps < math.inf:
        raise ValueError(
            f"h3_frame_times: got {latent_frames!r} latent frames at {fps!r} fps; "
            "expected a whole number and a rate, both more than 0"
        )
    steps = islice(cycle(_H3_FRAMES_PER_LATENT), latent_frames - 1)
    return tuple(frame / fps for frame in accumulate(steps, initial=0))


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


def _times(given: Any) -> tuple[float, ...]:
    try:
        times = tuple(_number(f"frame_times[{i}]", time) for i, time in enumerate(given))
    except TypeError:
        raise _bad("frame_times", given, "a sequence of seconds") from None
    for i, (earlier, later) in enumerate(pairwise(times), start=1):
        if later <= earlier:
            raise _bad(f"frame_times[{i}]", later, f"more than the one before it, {earlier}")
    return times
