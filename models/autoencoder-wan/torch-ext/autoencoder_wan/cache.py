"""The causal convolutions, and the frames that each keeps for the next chunk of a video."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import Input, Layout, Maps, after, called, convolve
from ._steps.decoders.videos import Norm, layout_after, written

KEPT_FRAMES = 2
_STOCK_LAYOUT = "_samebits_layout"  # An attribute of the frames that we keep channels-last.


@dataclass(frozen=True)
class Cache:
    """The stock code's own two lists: an entry for each convolution, and the next one's index."""

    entries: list[Any]
    cursor: list[int]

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
        if layout := getattr(self.entries[index], _STOCK_LAYOUT, None):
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
        before = self.entries[index]
        layout = whole = layout_after(norm, x)
        shape, zeros, earlier = list(x.values.shape), list(conv._padding), None
        if before is not None:
            earlier = getattr(before, _STOCK_LAYOUT, None) or Layout.of(before)
            before, whole = before.to(like.device), after(_in_sequence, earlier, layout)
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

        whole = after(functional.pad, whole, tuple(zeros))
        out = convolve(
            call,
            conv,
            Input(like, tuple(shape), whole, write, tuple(zeros), write_parts),
            residual=residual,
        )
        kept = frames.pop()
        if kept.shape[2] < KEPT_FRAMES and before is not None:
            kept = _in_sequence(before[:, :, -1:], kept)
        before = self.entries[index] = None  # So that the copy may take its memory.
        kept = kept[:, :, -KEPT_FRAMES:].clone() if kept.shape[2] > KEPT_FRAMES else kept
        setattr(kept, _STOCK_LAYOUT, after(last_frames, layout, earlier))
        self.entries[index] = kept
        return out


def last_frames(x: Tensor, before: Tensor | None) -> Tensor:
    """Returns what the stock code keeps."""
    kept = x[:, :, -KEPT_FRAMES:].clone()
    if kept.shape[2] < KEPT_FRAMES and before is not None:
        return _in_sequence(before[:, :, -1].unsqueeze(2).to(kept.device), kept)
    return kept


def _in_sequence(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second], 2)
