"""The causal convolutions, which read the cache of frames and write it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import Input, Layout, Maps, after, called, convolve
from ._steps.decoders.videos import Norm, layout_after, written
from .frames import KEPT_FRAMES, in_sequence, last_frames, layout_of, with_layout
from .parking import Parking

_ENDED = "the video has ended"  # In place of frames. Unlike None, it makes any reader raise.


@dataclass(frozen=True)
class Cache:
    """The stock code's own two lists: an entry for each convolution, and the next one's index.

    Attributes:
        is_last: Nothing will read the entries after this chunk.
    """

    entries: list[Any]
    cursor: list[int]
    is_last: bool
    parking: Parking | None = None

    def advance(self) -> int:
        self.cursor[0] += 1
        return self.cursor[0] - 1

    def call(self, block: Any, x: Maps, *, by_name: bool, **more: Any) -> Maps:
        """Calls a block as stock does, with the entries that it may read in its layout."""
        count = sum(isinstance(each, torch.nn.Conv3d) for each in block.modules())
        for index in range(self.cursor[0], min(self.cursor[0] + count, len(self.entries))):
            self.as_stock(index)
        if by_name:
            return called(block, x, feat_cache=self.entries, feat_idx=self.cursor, **more)
        return called(block, x, self.entries, self.cursor)

    def as_stock(self, index: int) -> Any:
        if layout := layout_of(self._read(index)):
            self.entries[index] = layout.applied_to(self.entries[index])
        return self.entries[index]

    def call_convolution(self, conv: Any, x: Tensor) -> Tensor:
        index = self.advance()
        before = self.as_stock(index)
        kept = last_frames(x, before)
        out: Tensor = conv(x, before)
        self.entries[index] = kept
        return out

    def convolve(
        self,
        call: Call,
        conv: Any,
        norm: Norm | None,
        x: Maps,
        keeps: bool = False,
        residual: Maps | None = None,
    ) -> Maps:
        """Does the work of a norm, its SiLU and a causal convolution."""
        index, like = self.advance(), x.values.new_empty(0)
        before = self._read(index)
        layout = whole = layout_after(norm, x)
        shape, zeros, earlier = list(x.values.shape), list(conv._padding), None
        if before is not None:
            earlier = layout_of(before) or Layout.of(before)
            before, whole = before.to(like.device), after(in_sequence, earlier, layout)
            shape[2] += before.shape[2]
            zeros[4] -= before.shape[2]
        frames: list[Tensor] = []

        def write(channels_last: bool) -> Tensor:
            nonlocal before
            frames.append(written(call, norm, x, keeps=keeps, before=before))
            before = self.entries[index] = None
            return frames[0]

        def write_parts() -> tuple[Tensor, dict[str, Any]]:
            frames.append(written(call, norm, x, keeps=keeps))
            return frames[0], {"before": before}

        given = Input(like, tuple(shape), whole, write, write_parts=write_parts)
        out = padded_convolve(call, conv, given, tuple(zeros), residual)
        if self.is_last:
            self.entries[index] = _ENDED
            return out
        kept = frames.pop()
        if kept.shape[2] < KEPT_FRAMES and before is not None:
            kept = in_sequence(before[:, :, -1:], kept)
        before = self.entries[index] = None  # So that the copy may take its memory.
        kept = kept[:, :, -KEPT_FRAMES:].clone() if kept.shape[2] > KEPT_FRAMES else kept
        self.entries[index] = with_layout(kept, after(last_frames, layout, earlier))
        if self.parking:
            self.parking.send(index)
        return out

    def _read(self, index: int) -> Any:
        if self.parking:
            self.parking.wait_for(index)
        return self.entries[index]


def padded_convolve(
    call: Call, conv: Any, x: Input, zeros: tuple[int, ...], residual: Maps | None = None
) -> Maps:
    """Does a causal convolution's own work. Qwen-Image 2.1's folds the one frame away."""
    if isinstance(conv, torch.nn.Conv3d):
        x = x._replace(layout=after(functional.pad, x.layout, zeros), zeros=zeros)
        return convolve(call, conv, x, residual=residual)
    layout = after(functional.pad, after(Tensor.squeeze, x.layout, 2), zeros)
    shape = *x.shape[:2], *x.shape[3:]
    out = convolve(call, conv, Input(x.like, shape, layout, lambda c: x.write(c)[:, :, 0], zeros))
    return Maps(out.values.unsqueeze(2), after(Tensor.unsqueeze, out.layout, 2), out.bias)
