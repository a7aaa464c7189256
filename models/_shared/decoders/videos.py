"""What goes into the convolutions of the autoencoders that norm each pixel over its channels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..interface import Call
from .convolution import Input, padded_shape
from .inlining import Inlined, is_wrapped
from .layouts import Layout, after
from .maps import Maps

OP = "channel-norm"


class Norm(NamedTuple):
    """A norm that a SiLU follows, as the op's first arguments."""

    kind: str
    weight: Tensor | None
    eps: float

    @classmethod
    def of(cls, module: Any) -> "Norm":
        if hasattr(module, "gamma"):
            return cls("l2", module.gamma.flatten(), 1e-12)
        return cls("rms", None, module.eps)


def l2_norm(kind: str) -> Inlined:
    """Returns the part for Wan's norm, of which several models have a copy."""

    def obstacle(norm: Any) -> str | None:
        if is_wrapped(norm):
            return "its weight is offloaded"
        is_plain = norm.channel_first and isinstance(norm.bias, float) and norm.bias == 0
        is_usual = is_plain and norm.scale == len(norm.gamma) ** 0.5
        return None if is_usual else "it has a bias, or another axis or scale"

    return Inlined(kind, obstacle, ("linalg_vector_norm", "div.Tensor", "mul.Tensor"))


def layout_after(norm: Norm | None, x: Maps) -> Layout:
    return after(_normalized, x.layout, norm.kind) if norm else x.layout


def written(call: Call, norm: Norm | None, x: Maps, *, keeps: bool = False, **more: Any) -> Tensor:
    """Runs the op. If it `keeps` x, that becomes its sum, and otherwise it is released."""
    values, bias, residual, residual_bias = x.terms
    more |= {"bias": bias, "residual": residual, "residual_bias": residual_bias}
    if norm:
        more |= {"strides": x.layout.strides_for(values.shape), "activation": "silu"}
    is_ready = x.is_summed and (values.stride(1) == 1 or not values.is_cuda)
    returns_sum = keeps and not is_ready
    out = call.ops[OP].channel_norm(values, *norm or [None], return_sum=returns_sum, **more)
    if returns_sum:
        out, total = out
        x.become(total)
    elif not keeps:
        x.release()
    result: Tensor = out
    return result


def unchanged(call: Call, x: Maps) -> Input:
    """Takes x, which is then released."""

    def write(channels_last: bool) -> Tensor:
        if not x.is_summed:
            return written(call, None, x)
        values = x.values
        x.release()
        return values

    return Input(x.values.new_empty(0), tuple(x.values.shape), x.layout, write)


def padded(
    call: Call,
    norm: Norm | None,
    x: Maps,
    padding: tuple[int, int, int, bool],
    stock: Callable[..., Tensor],
    *,
    keeps: bool = False,
) -> Input:
    """Pads as the op does. `stock` does that to a tensor in the stock code's own operations."""
    front, back, margin, _ = padding
    shape = padded_shape(tuple(x.values.shape), (*[margin] * 4, front, back))
    layout = after(stock, layout_after(norm, x), *padding)
    like = x.values.new_empty(0)
    return Input(
        like, shape, layout, lambda _: written(call, norm, x, keeps=keeps, padding=padding)
    )


def joined(branch: Maps, residual: Maps) -> Maps:
    """Returns `branch + residual`."""
    return branch.plus(residual, after(torch.add, branch.layout, residual.layout))


def by_pixel(x: Maps) -> Tensor:
    """Returns the sum as (N, T, H, W, C), and releases x."""
    values = x.summed().movedim(1, -1)
    x.release()
    return values


def from_pixels(values: Tensor) -> Maps:
    """Takes (N, T, H, W, C) for a tensor that is contiguous in the stock model."""
    values = values.movedim(-1, 1)
    return Maps(values, after(Tensor.contiguous, Layout.of(values)))


def _normalized(x: Tensor, kind: str) -> Tensor:
    out = x / x.sum(1, keepdim=True).expand_as(x) if kind == "l2" else x / x.sum(1, keepdim=True)
    return functional.silu(
        out * 1.0 * x.new_ones(x.shape[1], 1, 1, 1) + 0.0 if kind == "l2" else out
    )
