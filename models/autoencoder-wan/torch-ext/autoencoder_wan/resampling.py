"""The blocks that change the size of the frames, and their number."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import Input, Layout, Maps, after, convolve
from ._steps.decoders.videos import from_pixels, unchanged, written
from ._steps.tensors import copy_into
from .cache import Cache
from .frames import last_frames

ZEROS = (0, 1, 0, 1)  # Around a frame that is halved.
_UNSEEN = "Rep"  # The stock code's entry after the first chunk, whose one frame is not doubled.


def resample(call: Call, block: Any, x: Maps, cache: Cache) -> Maps:
    if block.mode == "upsample3d":
        x = _doubled_in_time(block.time_conv, x, cache)
    samples, _, frames, _, _ = x.values.shape
    pictures = _enlarged(call, x) if block.mode.startswith("up") else _with_zeros(call, x)
    out = convolve(call, block.resample[1], pictures)

    def as_video(tensor: Tensor) -> Tensor:
        return tensor.view(samples, frames, *tensor.shape[1:]).permute(0, 2, 1, 3, 4)

    stand_in = out.values.as_strided(out.values.shape, out.layout.strides_for(out.values.shape))
    x = Maps(as_video(out.values), Layout.of(as_video(stand_in)), out.bias)
    return _halved_in_time(block.time_conv, x, cache) if block.mode == "downsample3d" else x


def spread(shortcut: Any, x: Tensor, first_chunk: bool = False) -> Maps:
    """Does the work of a DupUp3D, which deals a pixel's channels out to those that it becomes."""
    samples, _, frames, height, width = x.shape
    times, side, channels = shortcut.factor_t, shortcut.factor_s, shortcut.out_channels
    skipped = times - 1 if first_chunk else 0
    sources = torch.arange(channels * times * side**2, device=x.device) // shortcut.repeats
    sources = sources.view(channels, times, side, side).movedim(0, -1)
    if frames == 1:
        sources, times, skipped = sources[skipped:], times - skipped, 0
    dealt = x.movedim(1, -1).index_select(-1, sources.flatten()).unflatten(-1, sources.shape)
    out = x.new_empty(samples, frames, times, height, side, width, side, channels)
    copy_into(out, dealt.permute(0, 1, 4, 2, 5, 3, 6, 7))
    return from_pixels(out.view(samples, -1, height * side, width * side, channels)[:, skipped:])


def _enlarged(call: Call, x: Maps) -> Input:
    samples, channels, frames, height, width = x.values.shape
    small = unchanged(call, x)
    return Input(
        small.like,
        (samples * frames, channels, 2 * height, 2 * width),
        after(_stock_enlarged, x.layout),
        lambda _: _as_pictures(written(call, None, x, upsample=True)),
        write_parts=lambda: (_as_pictures(small.write(True)), {"upsample": True}),
    )


def _with_zeros(call: Call, x: Maps) -> Input:
    samples, channels, frames, height, width = x.values.shape
    video = unchanged(call, x)
    layout = after(functional.pad, after(_as_pictures, x.layout), ZEROS)
    shape = samples * frames, channels, height, width
    return Input(video.like, shape, layout, lambda last: _as_pictures(video.write(last)), ZEROS)


def _as_pictures(x: Tensor) -> Tensor:
    samples, channels, frames, height, width = x.shape
    return x.permute(0, 2, 1, 3, 4).reshape(samples * frames, channels, height, width)


def _stock_enlarged(x: Tensor) -> Tensor:
    out: Tensor = functional.interpolate(_as_pictures(x), None, (2.0, 2.0), "nearest-exact")
    return out


def _doubled_in_time(conv: Any, maps: Maps, cache: Cache) -> Maps:
    """These maps are small, so this and the next keep the stock code's layout."""
    index = cache.advance()
    before = cache.entries[index]
    if before is None:
        cache.entries[index] = _UNSEEN
        return maps
    x = maps.as_stock()
    samples, channels, frames, height, width = x.shape
    is_second = isinstance(before, str)
    kept = last_frames(x, None if is_second else before)
    if is_second and frames == 1:
        kept = torch.cat([torch.zeros_like(kept), kept], 2)
    x = conv(x) if is_second else conv(x, before)
    cache.entries[index] = kept
    x = torch.stack(x.reshape(samples, 2, channels, frames, height, width).unbind(1), 3)
    return Maps.of(x.reshape(samples, channels, 2 * frames, height, width))


def _halved_in_time(conv: Any, maps: Maps, cache: Cache) -> Maps:
    index, x = cache.advance(), maps.as_stock()
    before = cache.entries[index]
    cache.entries[index] = (x if before is None else x[:, :, -1:]).clone()
    return maps if before is None else Maps.of(conv(torch.cat([before[:, :, -1:], x], 2)))
