"""The frames that a causal convolution keeps for the next chunk of a video."""

from typing import Any

import torch
from torch import Tensor

from ._steps.decoders import Layout

KEPT_FRAMES = 2
_STOCK_LAYOUT = "_samebits_layout"


def layout_of(entry: Any) -> Layout | None:
    """Returns the one that stock would give frames which we keep channels-last."""
    return getattr(entry, _STOCK_LAYOUT, None)


def with_layout(frames: Tensor, layout: Layout | None) -> Tensor:
    setattr(frames, _STOCK_LAYOUT, layout)
    return frames


def last_frames(x: Tensor, before: Tensor | None) -> Tensor:
    """Returns what the stock code keeps."""
    kept = x[:, :, -KEPT_FRAMES:].clone()
    if kept.shape[2] < KEPT_FRAMES and before is not None:
        return in_sequence(before[:, :, -1].unsqueeze(2).to(kept.device), kept)
    return kept


def in_sequence(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second], 2)
