"""The steps of the networks that have a GroupNorm before each convolution."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..interface import Call
from ..tensors import copy_into
from .convolution import Input, convolve
from .inlining import weights_of
from .layouts import Layout, after
from .maps import Maps

OP = "group-norm"


def resnet_block(call: Call, block: Any, x: Maps, of_time: Tensor | None = None) -> Maps:
    """Does the work of a plain ResnetBlock2D. `of_time` is (N, C), and is added in its middle."""
    first = normalized(call, block.norm1, x, keeps=True)
    # GroupNorm sums along the planes. Where a sum comes first, that changes the layout.
    branch = convolve(call, block.conv1, first, channels_first=of_time is None)
    if of_time is not None:
        by_pixel = branch.values.new_empty(branch.values.movedim(1, -1).shape)
        copy_into(by_pixel, of_time[:, None, None])
        layout = after(torch.add, branch.layout, Layout.of(of_time[:, :, None, None]))
        branch = branch.plus(Maps(by_pixel.movedim(-1, 1), layout), layout)
    second, residual = normalized(call, block.norm2, branch), block.conv_shortcut is None
    branch = convolve(
        call, block.conv2, second, residual=x if residual else None, channels_first=True
    )
    if not residual:
        x.layout = after(Tensor.contiguous, x.layout) if block.training else x.layout
        x = convolve(call, block.conv_shortcut, unchanged(call, x), channels_first=True)
    return branch.plus(x, after(_joined, x.layout, branch.layout))


def as_stock(call: Call, x: Maps) -> Tensor:
    """Does what the method of that name does, with the sums and the transposition in one pass."""
    is_last = x.layout.strides_for(x.values.shape)[1] == 1
    x.become(_input(call, x, upsample=False).write(is_last))
    return x.as_stock()


def normalized(call: Call, norm: Any, x: Maps, *, keeps: bool = False) -> Input:
    """Applies a GroupNorm and a SiLU. Unless it `keeps` x, that is released."""
    op, like = call.ops[OP], x.values.new_empty(0)
    weight, bias = weights_of(call, norm, like)
    layout = after(_normalized, x.layout)
    if like.is_cuda and not (x.is_summed and x.values.is_contiguous()):
        x.become(op.add_bias(*x.terms))

    def write(channels_last: bool) -> Tensor:
        # On the CPU, torch's sums follow the strides.
        values = x.values if like.is_cuda else x.as_stock()
        if not keeps:
            x.release()
        options = {"activation": "silu", "channels_last": channels_last}
        out: Tensor = op.group_norm(values, norm.num_groups, weight, bias, norm.eps, **options)
        return out

    return Input(like, tuple(x.values.shape), layout, write)


def unchanged(call: Call, x: Maps, zeros: tuple[int, ...] = ()) -> Input:
    """Takes x, which is then released."""
    layout = after(functional.pad, x.layout, zeros) if zeros else x.layout
    return _input(call, x, upsample=False)._replace(layout=layout, zeros=zeros)


def upsampled(call: Call, x: Maps) -> Input:
    """Doubles the height and width of x, which is then released."""
    samples, channels, height, width = x.values.shape
    is_made_contiguous = samples >= 64 or 2 * x.values.numel() > 2**31
    layout = after(_upsampled, x.layout, is_made_contiguous)
    shape = samples, channels, 2 * height, 2 * width
    small = _input(call, x, upsample=False)
    return _input(call, x, upsample=True)._replace(
        shape=shape, layout=layout, write_parts=lambda: (small.write(True), {"upsample": True})
    )


def _input(call: Call, x: Maps, *, upsample: bool) -> Input:
    def write(channels_last: bool) -> Tensor:
        terms, is_ready = x.terms, x.is_summed and x.values.is_contiguous() != channels_last
        x.release()
        if is_ready and not upsample:
            return terms[0]
        out: Tensor = call.ops[OP].add_bias(*terms, upsample=upsample, channels_last=channels_last)
        return out

    return Input(x.values.new_empty(0), tuple(x.values.shape), x.layout, write)


def _joined(residual: Tensor, branch: Tensor) -> Tensor:
    return (residual + branch) / 1.0


def _normalized(x: Tensor) -> Tensor:
    return functional.silu(torch.group_norm(x, 1))


def _upsampled(x: Tensor, is_made_contiguous: bool) -> Tensor:
    out: Tensor = functional.interpolate(x.contiguous() if is_made_contiguous else x, None, 2.0)
    return out
