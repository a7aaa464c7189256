"""The peak of torch's GPU memory in a run.

torch keeps one peak for each GPU. It can be reset but not set, and the user may be watching it.
"""

from collections.abc import Collection
from contextlib import suppress

import torch

_PIECE = 16 * 2**20  # Small enough for most of the blocks that torch has cached.
_SLACK = 8 * _PIECE  # For those that are smaller still.


class Peaks:
    def __init__(self, gpus: Collection[int]) -> None:
        self._highest = dict.fromkeys(gpus, 0)

    def reset(self) -> None:
        for gpu, highest in self._highest.items():
            self._highest[gpu] = max(highest, torch.cuda.max_memory_allocated(gpu))
            torch.cuda.reset_peak_memory_stats(gpu)

    def read(self) -> int | None:
        """Returns the sum of the GPUs' peaks since the reset, or None with no GPU."""
        return sum(map(torch.cuda.max_memory_allocated, self._highest)) if self._highest else None

    def put_back(self) -> None:
        """Raises each peak to what it would be with no reset, by holding cached memory briefly.

        It stops where the cache ends, since other processes may need the rest of the GPU.
        """
        for gpu, highest in self._highest.items():
            if torch.cuda.max_memory_allocated(gpu) >= highest:
                continue
            held, limit = [], torch.cuda.memory_reserved(gpu) + _SLACK
            with suppress(torch.OutOfMemoryError):
                while (missing := highest - torch.cuda.memory_allocated(gpu)) > 0:
                    held.append(_allocate(min(missing, _PIECE), gpu))
                    if torch.cuda.memory_reserved(gpu) >= limit:
                        break
            held.clear()


def _allocate(size: int, gpu: int) -> object:
    return torch.empty(size, dtype=torch.uint8, device=torch.device("cuda", gpu))
