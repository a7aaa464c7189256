"""Every convolution of the autoencoders' layers.

In torch's usual layout cuDNN transposes its input and its output. With the channels last it does
not, and mostly has the same bytes. So each kind of call is compared with the stock model's, once.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..interface import Call
from ._once import Once, normal_source, same_bytes
from .inlining import Inlined, weights_of
from .layouts import Layout, channels_last
from .maps import Maps

_HOME = "torch.nn.modules.conv"
# Two orders of a sum round to the same half float at all but one output in thousands.
_OUTPUTS_COMPARED, _MOST_ROUNDS = 1 << 19, 32

Sizes = tuple[int, ...]


class Input(NamedTuple):
    """A convolution's input, which is made only when its layout has been decided.

    Attributes:
        like: An empty tensor of its dtype, on its device.
        layout: The stock model's, with `zeros` around it.
        write: Makes it. The argument tells whether its channels should be last.
        zeros: What the stock model gives `F.pad` first.
    """

    like: Tensor
    shape: Sizes
    layout: Layout
    write: Callable[[bool], Tensor]
    zeros: Sizes = ()


class _Way(NamedTuple):
    """How to run a convolution: what `F.pad` adds, and what cuDNN does.

    With `last_tap`, a single frame follows causal zeros, whose products are left out.
    """

    zeros: Sizes
    stride: Sizes
    padding: Sizes
    last_tap: bool = False

    def padded(self, x: Tensor) -> Tensor:
        return functional.pad(x, self.zeros) if any(self.zeros) else x

    def apply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        convolve = functional.conv2d if x.dim() == 4 else functional.conv3d
        return convolve(x, weight, bias, self.stride, self.padding)

    def with_channels_last(self, x: Tensor, weight: Tensor) -> Tensor:
        if self.last_tap:
            flat = _Way(self.zeros[:4], self.stride[1:], self.padding[1:])
            return flat.with_channels_last(x[:, :, 0], weight[:, :, -1]).unsqueeze(2)
        return self.apply(channels_last(self.padded(x)), channels_last(weight), None)


class _Kind(NamedTuple):
    """All that may change cuDNN's choice of kernel for the stock model's call."""

    device: torch.device
    dtype: torch.dtype
    shape: Sizes
    layout: Layout
    weight_shape: Sizes
    weight_layout: Layout
    stock: _Way
    settings: tuple[object, ...]


class _Verdict(NamedTuple):
    """The fastest way with the bytes of the stock model's call, and the layout of that's result."""

    way: _Way
    layout: Layout


def convolve(call: Call, conv: Any, x: Input, padding: Sizes | None = None) -> Maps:
    """Does the work of a Conv2d or Conv3d. `padding` stands in for its own."""
    weight, bias = weights_of(call, conv, x.like)
    assert weight is not None
    stock = _Way(x.zeros, conv.stride, padding or conv.padding)
    verdict = None
    # cuDNN's choice also depends on how the weight is aligned.
    if x.like.is_cuda and int(weight.storage_offset()) * weight.element_size() % 32 == 0:
        tensors = x.shape, x.layout, tuple(weight.shape), Layout.of(weight)
        verdict = _trials(_Kind(x.like.device, x.like.dtype, *tensors, stock, _settings()))
    if not isinstance(verdict, _Verdict):
        return Maps.of(stock.apply(x.layout.applied_to(stock.padded(x.write(False))), weight, bias))
    if verdict.way.last_tap:
        bias = _spoiled(bias, weight[:, :, :-1])
    return Maps(verdict.way.with_channels_last(x.write(True), weight), verdict.layout, bias)


def convolution(kind: str, *modes: str) -> Inlined:
    """Returns the part for torch's class of that name, or for a subclass as "MODULE:CLASS".

    `modes` are the padding modes beside zeros that the layer takes.
    """

    def obstacle(conv: Any) -> str | None:
        # Seamless textures are often made by replacing this method.
        inner = getattr(conv._conv_forward, "__globals__", {})
        is_plain = conv.groups == 1 and set(conv.dilation) == {1} and inner.get("__name__") == _HOME
        is_padded_plainly = isinstance(conv.padding, tuple) and conv.padding_mode in known
        return None if is_plain and is_padded_plainly else "it is not a plain convolution"

    known = ("zeros", *modes)
    return Inlined(kind if ":" in kind else f"{_HOME}:{kind}", obstacle, ("convolution",))


def _spoiled(bias: Tensor | None, skipped: Tensor) -> Tensor:
    """Puts NaN in each channel for which a skipped product with zero would be NaN."""
    largest: Tensor = torch.linalg.vector_norm(skipped, torch.inf, dim=(1, 2, 3, 4))
    zero_or_nan = largest - largest
    return -zero_or_nan if bias is None else bias - zero_or_nan


def _settings() -> tuple[object, ...]:
    cudnn: Any = torch.backends.cudnn
    is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return cudnn.enabled, cudnn.benchmark, cudnn.conv.fp32_precision, is_deterministic


def _ways(kind: _Kind) -> Iterator[_Way]:
    """Yields them from the fastest."""
    stock = kind.stock
    if any(stock.zeros) and not any(stock.padding) and len(set(stock.zeros[:4])) == 1:
        side, frames = stock.zeros[0], stock.zeros[4:]
        way = _Way((0, 0, 0, 0, *frames), stock.stride, (0, side, side)[-len(stock.stride) :])
        if any(frames) and kind.shape[2] == 1 and frames == (kind.weight_shape[2] - 1, 0):
            yield way._replace(last_tap=True)
        yield way
    yield stock


def _compare(kind: _Kind) -> _Verdict | bool | None:
    """Returns False if only the stock model's call has its bytes, or is too small to tell."""
    if not torch.backends.cudnn.enabled:
        return False
    normal, ways, compared = normal_source(kind.device, kind.dtype), list(_ways(kind)), 0
    try:
        for _ in range(_MOST_ROUNDS):
            ways, layout, outputs = _round(kind, ways, normal)
            compared += outputs
            if not ways or outputs * _MOST_ROUNDS < _OUTPUTS_COMPARED:
                break
            if compared >= _OUTPUTS_COMPARED:
                return _Verdict(ways[0], layout)
    except torch.OutOfMemoryError:
        return None
    return False


def _round(
    kind: _Kind, ways: list[_Way], normal: Callable[..., Tensor]
) -> tuple[list[_Way], Layout, int]:
    """Drops ways until one has the bytes. It holds no more memory than the stock model's call."""
    weight = normal(*kind.weight_shape) * prod(kind.weight_shape[1:]) ** -0.5
    weight, bias = kind.weight_layout.applied_to(weight), normal(len(weight)) / 8
    x = kind.layout.applied_to(kind.stock.padded(normal(*kind.shape)))
    expected = kind.stock.apply(x, weight, bias)
    x = channels_last(functional.pad(x, [-each for each in kind.stock.zeros]))
    for index, way in enumerate(ways):
        out = way.with_channels_last(x, weight).add_(bias.view(-1, *[1] * (x.dim() - 2)))
        if same_bytes(out, expected):
            return ways[index:], Layout.of(expected), expected.numel()
        del out
    return [], Layout.of(expected), expected.numel()


_trials = Once(_compare)
