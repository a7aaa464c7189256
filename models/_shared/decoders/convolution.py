"""Every convolution of the autoencoders' layers. The op knows how to get the stock call's bytes."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor
from torch.nn import functional

from ..interface import Call, Fusion
from .inlining import Inlined, weights_of
from .layouts import Layout
from .maps import Maps

OP = "convolution"
_HOME = "torch.nn.modules.conv"

Sizes = tuple[int, ...]


class Input(NamedTuple):
    """A convolution's input, which is made only when its form has been decided.

    Attributes:
        like: An empty tensor of its dtype, on its device.
        layout: The stock model's, with `zeros` around it.
        write: Makes it. The argument tells whether its channels should be last.
        zeros: What the stock model gives `F.pad` first.
        write_parts: Makes less, for the op's own kernel: x, and the keywords that complete it.
    """

    like: Tensor
    shape: Sizes
    layout: Layout
    write: Callable[[bool], Tensor]
    zeros: Sizes = ()
    write_parts: Callable[[], tuple[Tensor, dict[str, Any]]] | None = None


def convolve(
    call: Call,
    conv: Any,
    x: Input,
    padding: Sizes | None = None,
    *,
    residual: Maps | None = None,
    channels_first: bool = False,
) -> Maps:
    """Does the work of a Conv2d or Conv3d.

    Args:
        padding: It stands in for the module's own.
        residual: What the caller will give to `plus`. If it is added here, it is released.
        channels_first: The next step reads that layout faster.
    """
    weight, bias = weights_of(call, conv, x.like)
    assert weight is not None
    padding, plan = padding or conv.padding, None
    if x.like.is_cuda and OP not in call.refused[True]:
        strides = x.layout.strides_for(padded_shape(x.shape, x.zeros))
        planned = x.shape, strides, weight, conv.stride, padding, x.zeros
        if call.announce:
            call.announce(*planned)
        plan = call.ops[OP].plan(*planned)
    if plan is None:
        stock = functional.conv2d if len(x.shape) == 4 else functional.conv3d
        whole = functional.pad(x.write(False), x.zeros) if any(x.zeros) else x.write(False)
        whole = x.layout.applied_to(whole)
        return Maps.of(stock(whole, weight, bias, conv.stride, padding))
    if not plan.is_kernel:
        # For 1 x 1 taps torch multiplies the planes as they are, and so transposes nothing.
        if channels_first and weight.shape[2:] == (1, 1) and strides[1] > 1 and not any(x.zeros):
            planes = x.layout.applied_to(x.write(False))
            values = functional.conv2d(planes, weight, None, conv.stride, padding)
        else:
            values = plan(x.write(True), weight)
        return Maps(values, Layout.of(values, plan.strides), bias)
    values, more = x.write_parts() if x.write_parts else (x.write(True), {})
    width = padded_shape(x.shape, x.zeros)[-1] + 2 * padding[-1] - 2
    channels_first = channels_first and width % 4 == 0 and values.element_size() == 2
    if residual and residual.is_summed and (residual.values.stride(1) > 1) == channels_first:
        more["residual"] = residual.values
        residual.release()
    values = plan(values, weight, bias, channels_first=channels_first, **more)
    return Maps(values, Layout.of(values, plan.strides))


def padded_shape(shape: Sizes, padding: Sizes) -> Sizes:
    """Returns that of `F.pad`'s result."""
    added = [*map(sum, zip(padding[::2], padding[1::2], strict=True)), *[0] * len(shape)]
    return tuple(size + added[len(shape) - 1 - axis] for axis, size in enumerate(shape))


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
    name = kind if ":" in kind else f"{_HOME}:{kind}"
    return Inlined(name, obstacle, ("convolution",), (Fusion(OP, ()),))
