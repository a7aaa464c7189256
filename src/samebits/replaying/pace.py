"""Finds out, with no wait, at which sizes the GPU keeps up with the host in a model's blocks."""

from collections.abc import Callable, Hashable

# A GPU that is the limit falls further behind with each block. One that has begun so many in a row
# before the host was through with them needs at most 1.2 of the host's time.
_STREAK = 6
_TRUSTED_CALLS, _MAX_SIZES = 512, 64


class Pace:
    """`host_bound` has the number of plain calls for which that verdict holds, for each size."""

    def __init__(self) -> None:
        self.host_bound: dict[Hashable, int] = {}
        self._has_begun: Callable[[], bool] = bool
        self._streak = 0

    def note(self, size: Hashable, has_begun: Callable[[], bool]) -> None:
        """Notes the start of a plain call, which is the end of the one before."""
        self._streak = self._streak + 1 if self._has_begun() else 0
        self._has_begun = has_begun
        if len(self.host_bound) > _MAX_SIZES:
            self.host_bound = {}
        left = self.host_bound.get(size, 0)
        self.host_bound[size] = _TRUSTED_CALLS if self._streak >= _STREAK else max(left - 1, 0)
