"""The public functions, which have the signatures of torch's."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from ._call import is_traced
from ._maps import with_strides
from ._plans import CUDNN_ALIGNMENT, is_dense, plan
from ._torch import forward_mode_level, in_functorch_transform, is_stand_in

Sizes = int | Sequence[int]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Returns `F.conv2d` of the same arguments, with its bytes and its strides."""
    out = _planned(2, input, weight, bias, stride, padding, dilation, groups)
    return (
        functional.conv2d(input, weight, bias, stride, padding, dilation, groups)
        if out is None
        else out
    )


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Sizes | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Tensor:
    """Returns `F.conv3d` of the same arguments, with its bytes and its strides."""
    out = _planned(3, input, weight, bias, stride, padding, dilation, groups)
    return (
        functional.conv3d(input, weight, bias, stride, padding, dilation, groups)
        if out is None
        else out
    )


def _planned(
    axes: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    groups: int,
) -> Tensor | None:
    """Returns None to leave the call to torch."""
    _check(axes, x, weight, bias, groups)
    tensors = [x, weight] if bias is None else [x, weight, bias]
    if not x.is_cuda or is_traced(tensors) or torch.is_autocast_enabled():
        return None
    if forward_mode_level() >= 0 or in_functorch_transform() or any(map(is_stand_in, tensors)):
        return None
    if isinstance(padding, str) or groups != 1 or set(_each(dilation, axes)) != {1}:
        return None
    if x.dim() != axes + 2 or not x.numel():
        return None
    # In torch's usual layout, transposing there and back would cost what the kernel gains.
    if not is_dense(x) or x.is_contiguous() or x.data_ptr() % CUDNN_ALIGNMENT:
        return None
    found = plan(x.shape, x.stride(), weight, _each(stride, axes), _each(padding, axes))
    if found is None or not found.is_kernel:
        return None
    return with_strides(found(x, weight, bias), found.strides)


def _check(axes: int, x: Tensor, weight: Tensor, bias: Tensor | None, groups: int) -> None:
    op = f"conv{axes}d"
    if x.dim() not in (axes + 1, axes + 2):
        raise ValueError(
            f"{op}: input has shape {tuple(x.shape)}; expected {axes + 2} axes, or no batch"
        )
    channels = x.shape[-axes - 1]
    if weight.dim() != axes + 2 or weight.shape[1] * groups != channels:
        raise ValueError(
            f"{op}: weight has shape {tuple(weight.shape)}; expected {axes + 2} axes, "
            f"for {channels} channels"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"{op}: bias has shape {tuple(bias.shape)}; expected ({len(weight)},)")
    is_cast = (x.is_cuda or x.is_cpu) and torch.is_autocast_enabled(x.device.type)
    for name, each in (("weight", weight), ("bias", bias)):
        if each is not None and each.device != x.device:
            raise ValueError(f"{op}: {name} is on {each.device}; expected {x.device}, like input")
        if each is not None and each.dtype != x.dtype and not is_cast:
            raise ValueError(f"{op}: {name} has dtype {each.dtype}; expected {x.dtype}, like input")


def _each(sizes: Sizes, axes: int) -> tuple[int, ...]:
    given = (sizes,) if isinstance(sizes, int) else tuple(sizes)
    return given * axes if len(given) == 1 else given
