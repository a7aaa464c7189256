"""Keeps the cached frames of a decoder's lower resolutions on the host, while its highest runs.

They are two fifths of the cache, and the peak comes when none of them is needed. The copies run on
a stream of their own, behind the convolutions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from .frames import KEPT_FRAMES, layout_of, with_layout

DEVICES = ("cuda",)
LEAST_BYTES = 4 << 20  # Of an entry. For less, a copy's Python would slow the decoder.
_MOST_BYTES = 2 << 30  # Of pinned memory.
_PLACE = "_samebits_is_parked"


class Parking:
    """Serves one chunk after the first, whose single frames stay where they are."""

    def __init__(self, entries: list[Any], device: torch.device) -> None:
        self._entries, self._api = entries, torch.get_device_module(device)
        self._main, self._side = self._api.current_stream(device), self._api.Stream(device)
        self._places = {i: each for i, each in enumerate(entries) if hasattr(each, _PLACE)}
        self._arrivals: dict[int, Any] = {}
        self._sent: list[int] = []
        self._device = device

    def fetch(self) -> None:
        """Starts to bring back all that the last chunk has parked."""
        for index, place in self._places.items():
            copy = torch.empty_like(place, device=self._device)
            self._entries[index] = with_layout(copy, layout_of(place))
        self._side.wait_stream(self._main)  # Which is then through with that memory.
        with self._api.stream(self._side):
            for index, place in self._places.items():
                self._entries[index].copy_(place, non_blocking=True)
                self._arrivals[index] = self._api.Event()
                self._arrivals[index].record(self._side)

    def wait_for(self, index: int) -> None:
        if arrival := self._arrivals.pop(index, None):
            arrival.wait(self._main)

    def make_places(self) -> None:
        """Divides one pinned buffer among the entries to be parked, unless they have one."""
        ours = {i: each for i, each in enumerate(self._entries) if layout_of(each)}
        highest = max((each.shape[3] for each in ours.values()), default=0)
        sizes = {
            i: each.nbytes // each.shape[2] * KEPT_FRAMES
            for i, each in ours.items()
            if each.shape[3] < highest
        }
        sizes = {i: size for i, size in sizes.items() if size >= LEAST_BYTES}
        ends = [end for end in accumulate(sizes.values()) if end <= _MOST_BYTES]
        if self._places or not ends:
            return
        try:
            buffer = pinned(ends[-1], self._device)
        except RuntimeError:  # The host has no such memory left, as under WSL.
            return
        for (index, size), end in zip(sizes.items(), ends, strict=False):
            samples, channels, _, *sides = ours[index].shape
            place = buffer[end - size : end].view(ours[index].dtype)
            self._places[index] = place.view(samples, KEPT_FRAMES, *sides, channels).movedim(-1, 1)

    def send(self, index: int) -> None:
        """Starts to copy an entry that has just been written."""
        place, kept = self._places.get(index), self._entries[index]
        if place is not None and _is_like(kept, place):
            self._side.wait_stream(self._main)
            with self._api.stream(self._side):
                place.copy_(kept, non_blocking=True)
            self._sent.append(index)

    def settle(self) -> None:
        """Frees what has been sent. The stream waits for the copies, and the host does not."""
        self._main.wait_stream(self._side)
        while self._sent:
            place = self._places[index := self._sent.pop()]
            setattr(place, _PLACE, True)
            self._entries[index] = with_layout(place, layout_of(self._entries[index]))


@contextmanager
def parked(entries: list[Any], x: Tensor, chunks_left: int | None) -> Iterator[Parking | None]:
    """Yields None where the cache has to stay on the device."""
    is_private = chunks_left is not None and x.device.type in DEVICES and entries[0] is not None
    if not is_private or (x.is_cuda and torch.cuda.is_current_stream_capturing()):
        yield None
        return
    parking = Parking(entries, x.device)
    try:
        parking.fetch()
        if chunks_left:
            parking.make_places()
        yield parking
    finally:
        parking.settle()


def pinned(size: int, device: torch.device) -> Tensor:
    return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=device.type == "cuda")


def _is_like(a: Tensor, b: Tensor) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype
