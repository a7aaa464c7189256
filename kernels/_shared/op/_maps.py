"""Feature maps, which are tensors of (samples, channels, ...), in torch's own ops."""

from collections.abc import Sequence

from torch import Tensor

ALIGNMENT = 16  # Of all that the kernels read, in bytes.


def channels_last(tensor: Tensor) -> Tensor:
    """Returns it with the very strides by which torch knows that layout, as a copy if need be."""
    moved = aligned(tensor.movedim(1, -1))
    return moved.view(-1).view(moved.shape).movedim(-1, 1)


def aligned(tensor: Tensor) -> Tensor:
    """Returns it contiguous and aligned, as a copy if need be."""
    tensor = tensor.contiguous()
    is_off = int(tensor.storage_offset()) * tensor.element_size() % ALIGNMENT
    return tensor.clone() if is_off else tensor


def with_strides(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    """Returns it with these strides. It is copied only if its elements must move."""
    axes = zip(tensor.shape, tensor.stride(), strides, strict=True)
    if all(size == 1 or old == new for size, old, new in axes):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)


def biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias.view(-1, *[1] * (x.dim() - 2))


def summed(
    x: Tensor, bias: Tensor | None, residual: Tensor | None, residual_bias: Tensor | None
) -> Tensor:
    out = biased(x, bias)
    return out if residual is None else out + biased(residual, residual_bias)
