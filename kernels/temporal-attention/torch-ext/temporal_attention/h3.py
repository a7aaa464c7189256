"""MiniMax-H3's clock, and the policy for two clips of its packed sequence."""

import math
from itertools import accumulate, cycle, islice

from torch import Tensor

from .policy import TemporalPolicy

# The video frames that each of H3's latent frames stands for, over and over.
_FRAMES_PER_LATENT = (1, 4, 4, 4, 4)
_FPS = 24
_TICKS = 40  # Of the position ids, in a second.


def h3_frame_times(latent_frames: int, fps: float = _FPS) -> tuple[float, ...]:
    """Returns the second at which each latent frame of a MiniMax-H3 clip begins.

    A clip of 17 n + 5 video frames has 5 n + 2 latent frames.
    """
    if not hasattr(latent_frames, "__index__") or latent_frames < 1 or not 0 < fps < math.inf:
        raise ValueError(
            f"h3_frame_times: got {latent_frames!r} latent frames at {fps!r} fps; "
            "expected a whole number and a rate, both more than 0"
        )
    steps = islice(cycle(_FRAMES_PER_LATENT), latent_frames - 1)
    return tuple(frame / fps for frame in accumulate(steps, initial=0))


def h3_policy(
    position_ids: Tensor, guide: range, target: range, *, one_clock: bool = False, **curve: float
) -> TemporalPolicy:
    """Reads the frames of two clips from the position ids. Those on a GPU are copied, which waits.

    Args:
        position_ids: (N, 3), with each row's time first.
        guide: The rows of the guide video, as `target` are those of the generated one.
        one_clock: The guide's times say where in the target it lies. Otherwise both begin at 0.
        curve: Any of a policy's `strength`, `window`, `falloff` and `cap`.
    """
    guide_rows, guide_ticks = _frames("guide", position_ids, guide)
    target_rows, target_ticks = _frames("target", position_ids, target)
    origin = target_ticks[0] if one_clock else guide_ticks[0]
    return TemporalPolicy(
        guide.start,
        guide.stop,
        target.start,
        target.stop,
        guide_rows,
        target_rows,
        _seconds(target_ticks, target_ticks[0]),
        source_frame_times=_seconds(guide_ticks, origin),
        **curve,
    )


def _frames(name: str, position_ids: Tensor, rows: range) -> tuple[int, list[float]]:
    """Returns the rows of a frame, which is a run with one time, and each frame's time."""
    ticks, sizes = (
        position_ids[rows.start : rows.stop, 0].cpu().unique_consecutive(return_counts=True)
    )
    if len(found := sorted(set(sizes.tolist()))) != 1:
        raise ValueError(
            f"h3_policy: the {name}, {rows!r}, has frames of {found} rows; expected one size"
        )
    return found[0], ticks.tolist()


def _seconds(ticks: list[float], origin: float) -> list[float]:
    """Converts to seconds, in whole video frames as `h3_frame_times` has them."""
    return [round((tick - origin) * _FPS / _TICKS) / _FPS for tick in ticks]
