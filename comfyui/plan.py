"""The call that each block makes, from the node's settings and ComfyUI's layout of a forward."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch import Tensor

FUNCTIONS = {"exact": "attention", "int8": "int8_attention", "sol": "sol_attention"}

_PICTURES = ("cond", "ref_img", "video")  # The other kinds of segment are text and audio.


@dataclass(frozen=True)
class Settings:
    """`op` is temporal-attention. The others are the node's inputs."""

    op: Any
    attention: str
    curve: Mapping[str, float]
    guide: int
    exact_steps: int
    tau: float

    @property
    def changes_nothing(self) -> bool:
        return self.attention == "exact" and not self._has_curve

    @property
    def _has_curve(self) -> bool:
        return 0 not in (self.curve.get("strength"), self.curve.get("cap"))

    def call_for(self, layout: Any, options: Mapping[str, Any]) -> Callable[..., Tensor] | None:
        """Makes the function of q, k and v. None where the user's own attention does the same."""
        policy = self._policy(layout)
        kind = "exact" if self._is_early(options) else self.attention
        if kind == "exact":
            return policy and partial(self.op.attention, policy=policy)
        call = partial(getattr(self.op, FUNCTIONS[kind]), policy=policy)
        others = [(start, stop) for start, stop, held in layout.segments if held not in _PICTURES]
        return partial(call, tau=self.tau, exact_rows=others) if kind == "sol" else call

    def _policy(self, layout: Any) -> Any:
        """Makes the policy, or None if it would penalise no pair of frames."""
        times = layout.position_ids[:, 0]
        *references, (start, stop, _) = layout.segments
        videos = [
            (range(first, end), held)
            for first, end, held in references
            if held in _PICTURES and first < end and times[first] != times[end - 1]
        ]
        if not (videos and self._has_curve):
            return None
        if not 0 <= self.guide < len(videos):
            raise ValueError(
                f"guide is {self.guide}, which counts from 0; this generation has only "
                f"{len(videos)} among its references and guides"
            )
        rows, held = videos[self.guide]
        # A clip that was added as a guide has a place on the target's clock. A reference has none.
        policy = self.op.h3_policy(
            layout.position_ids, rows, range(start, stop), one_clock=held == "cond", **self.curve
        )
        target, source = policy.frame_times, policy.source_frame_times
        furthest = max(target[-1] - source[0], source[-1] - target[0])
        return policy if furthest > policy.window else None

    def _is_early(self, options: Mapping[str, Any]) -> bool:
        if not self.exact_steps:
            return False
        schedule, sigma = options["sample_sigmas"], float(options["sigmas"].max())
        return self.exact_steps >= len(schedule) or sigma > float(schedule[self.exact_steps])
