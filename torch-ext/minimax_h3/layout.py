"""What a packed sequence holds, read from the inputs of the model's forward.

diffusers packs the text, then each reference, then the audio and the video that are generated. A
frame is a run of video rows with one time, and the frames of a clip follow H3's uneven clock.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor

_TICKS = 40  # Of the position ids, in a second.
_SLACK = 0.1  # Ticks. Position ids may have been float32.


class Clip(NamedTuple):
    """A video, or a still if it has one frame."""

    rows: range
    frames: int

    def __str__(self) -> str:
        each = len(self.rows) // self.frames
        return f"rows {self.rows.start} to {self.rows.stop}, {self.frames} frames of {each}"

    def begins(self, start: int, stop: int, frame_rows: int) -> bool:
        """Tells whether those rows are its first frames, or all of them."""
        fits = start == self.rows.start and stop <= self.rows.stop
        return fits and frame_rows * self.frames == len(self.rows)


@dataclass(frozen=True)
class Layout:
    """The last of the `clips` is generated. `others` are the rows of text and audio."""

    position_ids: Tensor
    clips: Sequence[Clip]
    others: Sequence[range]

    @classmethod
    def of(
        cls, position_ids: Tensor, video_rows: Tensor, clock: Callable[[int], Sequence[float]]
    ) -> "Layout":
        """Reads tensors on the CPU. `clock` gives the seconds at which so many frames begin."""
        times = position_ids[:, 0].double()
        is_video = torch.zeros_like(times, dtype=torch.bool).index_fill_(0, video_rows, True)
        runs = _runs(times.where(is_video, torch.inf))
        frames = [run for run in runs if is_video[run.start]]
        ticks = [_TICKS * second for second in clock(len(frames) + 1)]
        others = [run for run in runs if not is_video[run.start]]
        return cls(position_ids, list(_clips(frames, times.tolist(), ticks)), others)

    @property
    def videos(self) -> list[Clip]:
        """Lists those among the references."""
        return [clip for clip in self.clips[:-1] if clip.frames > 1]

    def why_not(self, policy: Any) -> str | None:
        """Says why a policy would bias other rows than its maker meant."""
        if not self.videos:
            return "this call has no guide video"
        target = policy.target_start, policy.target_stop, policy.target_frame_rows
        if not self.clips[-1].begins(*target):
            return f"this call generates {self.clips[-1]}"
        source = policy.source_start, policy.source_stop, policy.source_frame_rows
        if not any(video.begins(*source) for video in self.videos):
            return f"this call's guide is at {' or '.join(map(str, self.videos))}"
        return None


def _runs(values: Tensor) -> list[range]:
    sizes = values.unique_consecutive(return_counts=True)[1]
    ends = zip(sizes.cumsum(0).tolist(), sizes.tolist(), strict=True)
    return [range(stop - size, stop) for stop, size in ends]


def _clips(frames: list[range], times: list[float], ticks: list[float]) -> Iterator[Clip]:
    """Groups frames into clips. `ticks` are those from a clip's start to each of its frames."""
    while frames:
        first, count = frames[0], 0
        origin = times[first.start]
        for frame, tick in zip(frames, ticks, strict=False):
            start = first.start + count * len(first)
            in_place = frame == range(start, start + len(first))
            if count and not (in_place and abs(times[start] - origin - tick) < _SLACK):
                break
            count += 1
        # The next reference begins just where one more frame would. It is told from such a frame
        # by what follows it, which comes too soon.
        after = frames[count - 1].stop
        if count > 2 and after < len(times) and times[after] < origin + ticks[count] - _SLACK:
            count -= 1
        yield Clip(range(first.start, frames[count - 1].stop), count)
        frames = frames[count:]
