"""Cuts short the request that one of diffusers' standard pipelines is running."""

import inspect
import sys
import traceback
from types import FrameType
from typing import Any

_END = "maybe_free_model_hooks"  # What a pipeline calls after its decoder.


class CutShort:
    """A request that skips its remaining steps, decodes what it has, and then raises.

    Attributes:
        errors: Those of its calls, each with its gravity. The gravest is raised.
    """

    def __init__(self, pipeline: Any, request: FrameType) -> None:
        self._pipeline, self._request = pipeline, request
        self.errors: dict[int, Exception] = {}

    @classmethod
    def of(cls, pipeline: Any) -> "CutShort | None":
        """Cuts this thread's request short. None if there is none that is sure to reach its end."""
        request = _request_of(pipeline)
        if request is None or _END not in request.f_code.co_names:
            return None
        if request.f_locals.get("output_type", "latent") == "latent":  # It may return early.
            return None
        earlier = vars(pipeline).get(_END)
        if not (isinstance(earlier, cls) and earlier._request is request):
            vars(pipeline)[_END] = cls(pipeline, request)
        pipeline._interrupt = True
        made: CutShort = vars(pipeline)[_END]
        return made

    def __call__(self) -> None:
        del vars(self._pipeline)[_END]
        getattr(self._pipeline, _END)()
        if _request_of(self._pipeline) is self._request:  # Or that one has ended in another error.
            raise self.errors[max(self.errors)]


def _request_of(pipeline: Any) -> FrameType | None:
    code = getattr(inspect.unwrap(type(pipeline).__call__), "__code__", None)
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(
        (f for f in frames if f.f_code is code and f.f_locals.get("self") is pipeline), None
    )
