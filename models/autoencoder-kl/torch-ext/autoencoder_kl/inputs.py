"""What goes into a convolution: maps as they are, normalized or upsampled."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._steps import Call
from ._steps.decoders import Input, Maps, after, weights_of

OP = "group-norm"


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


def _normalized(x: Tensor) -> Tensor:
    return functional.silu(torch.group_norm(x, 1))


def _upsampled(x: Tensor, is_made_contiguous: bool) -> Tensor:
    out: Tensor = functional.interpolate(x.contiguous() if is_made_contiguous else x, None, 2.0)
    return out
