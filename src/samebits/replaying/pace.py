"""Finds out, with no wait, at which sizes the GPU keeps up with the host in a model's blocks."""

from collections.abc import Callable, Hashable

from .gain import Gain

# A GPU that is the limit falls further behind with each block. One that has begun n in a row before
# the host was through with them needs at most 1 + 1 / n of the host's time.
_LEAST_STREAK, _MOST_STREAK = 6, 16
_TRUSTED_CALLS, _MAX_SIZES, _MAX_WAITING = 512, 64, 4096


class Pace:
    """`host_bound` has the number of plain calls for which that verdict holds, for each size.

    The GPU must have waited at two calls in a row of one block. Any model's first call is slow on
    the host, and graphs that it brought would cost every later call their copies.
    """

    def __init__(self, blocks: int) -> None:
        self.blocks = blocks
        self._needed = min(max(blocks // 3, _LEAST_STREAK), _MOST_STREAK)
        self.host_bound: dict[Hashable, int] = {}
        self._has_begun: Callable[[], bool] = bool
        self._streak = 0
        self._waiting: set[Hashable] = set()
        self._gains: dict[Hashable, Gain] = {}

    def gain_of(self, kind: Hashable) -> Gain:
        if len(self._gains) > _MAX_WAITING:
            self._gains = {}
        return self._gains.setdefault(kind, Gain())

    def note(self, block: int, size: Hashable, has_begun: Callable[[], bool]) -> None:
        """Notes the start of a block's plain call, which is the end of the one before."""
        self._streak = self._streak + 1 if self._has_begun() else 0
        self._has_begun = has_begun
        if len(self.host_bound) > _MAX_SIZES or len(self._waiting) > _MAX_WAITING:
            self.host_bound, self._waiting = {}, set()
        left, call = max(self.host_bound.get(size, 0) - 1, 0), (block, size)
        if self._streak < self._needed:
            self._waiting.discard(call)
        elif call in self._waiting:
            left = _TRUSTED_CALLS
        else:
            self._waiting.add(call)
        self.host_bound[size] = left
