"""One device's memory, and the way to it from the host. The CPU can stand in for a GPU."""

import sys
import weakref
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..errors import SamebitsError
from ..support.torch_private import free_pinned_cache

Coded = Any  # As weight-codec's `encode` returns it.

_ALIGNMENT = 512
_LARGEST_BUFFER = 2**30
_FOR_LIBRARIES = 2**29  # cuDNN and cuBLAS load their kernels at first use, outside torch's count.


@dataclass(frozen=True, eq=False)
class Upload:
    """A copy of `source` that is on its way to the device."""

    source: Coded
    copy: Coded
    done: Any
    stream: Any

    def arrived(self) -> Coded:
        """Returns the copy, for which the stream now waits. The host does not."""
        self.done.wait(self.stream)
        return self.copy

    def __del__(self) -> None:
        self.arrived()  # Its memory goes back to that stream, used or not.


@dataclass
class _Buffer:
    memory: "weakref.ref[torch.UntypedStorage]"  # It lives as long as a weight lies in it.
    used: int = 0


class Link:
    """Allocates on a device, and copies to it behind its compute.

    Attributes:
        prefetcher: That of the call that is running, or whose backward may be.
        has_holes: A weight has left memory that torch still holds.
    """

    def __init__(self, device: torch.device, codec: Any) -> None:
        self.device, self.codec = device, codec
        self.prefetcher: Any = None
        self.has_holes = False
        self._is_gpu = device.type == "cuda"
        self._api: Any = torch.get_device_module(device)
        self._side = self._api.Stream(device)
        self._last_stream = self.stream()
        self._buffers: list[_Buffer] = []

    def stream(self) -> Any:
        return self._api.current_stream(self.device)

    def wait(self) -> None:
        self._api.synchronize(self.device)

    def begin_call(self) -> None:
        """Orders a call after the last one, even if that ran on another stream."""
        if self._is_gpu and torch.cuda.is_current_stream_capturing():
            raise SamebitsError("a CUDA graph cannot hold a placed model, since its weights move")
        if (stream := self.stream()) != self._last_stream:
            self.wait()
            self.release_cache()  # The other stream's pool is of no use to this one.
            self._last_stream = stream

    def available(self) -> int:
        """Returns how much more this process could allocate now."""
        if not self._is_gpu:
            return sys.maxsize
        free, total = torch.cuda.mem_get_info(self.device)
        counts = torch.cuda.memory_stats_as_nested_dict(self.device)
        reserved, used = (counts[f"{n}_bytes"]["all"]["current"] for n in ("reserved", "allocated"))
        allowed = int(total * torch.cuda.get_per_process_memory_fraction(self.device))
        return int(min(free + reserved - _FOR_LIBRARIES, allowed) - used)

    def shortages(self) -> int:
        """Counts the allocations that have failed, also those that a library has got around."""
        counts = torch.cuda.memory_stats_as_nested_dict(self.device) if self._is_gpu else {}
        return int(counts.get("num_ooms", 0))

    def release_cache(self) -> None:
        self.has_holes = False
        if self._is_gpu:
            torch.cuda.empty_cache()
            free_pinned_cache()

    def keep(self, dense: Tensor) -> Tensor:
        """Copies a tensor to the device, to stay there.

        torch has a pool for each stream. In the side stream's, a weight cannot settle in a corner
        of a large block that activations need again. Nor may it split a block that another left.
        """
        if self.has_holes:
            self.release_cache()
        with self._api.stream(self._side):
            kept = torch.empty_like(dense, device=self.device)
        return kept.copy_(dense)

    def pin(self, data: Tensor) -> Tensor:
        """Copies flat bytes into one of a few large buffers, which the device can read directly."""
        size = -(-len(data) // _ALIGNMENT) * _ALIGNMENT
        alive = [(each, there) for each in self._buffers if (there := each.memory()) is not None]
        self._buffers = [each for each, _ in alive]
        found = next((pair for pair in alive if pair[0].used + size <= pair[1].nbytes()), None)
        buffer, memory = found or self._new_buffer(size)
        start, buffer.used = buffer.used, buffer.used + size
        return data.new_empty(0, device="cpu").set_(memory, start, data.shape, (1,)).copy_(data)

    def upload(self, source: Coded, stream: Any) -> Upload:
        """Starts a copy, once the current stream has reached this point and so freed the memory."""
        data, done = torch.empty_like(source.data, device=self.device), self._api.Event()
        upload = Upload(source, replace(source, data=data), done, stream)
        done.record(stream)
        done.wait(self._side)
        try:
            with self._api.stream(self._side):
                data.copy_(source.data, non_blocking=True)
        finally:
            done.record(self._side)
        return upload

    def _new_buffer(self, least: int) -> tuple[_Buffer, torch.UntypedStorage]:
        """Makes one whose size is a power of two, to which torch would round it anyway."""
        so_far = sum(each.used for each in self._buffers)
        wanted = max(least, min(max(4 * least, so_far // 16), _LARGEST_BUFFER))
        size = 1 << (wanted - 1).bit_length()
        pinned = torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self._is_gpu)
        memory = pinned.untyped_storage()
        self._buffers.append(_Buffer(weakref.ref(memory)))
        return self._buffers[-1], memory
