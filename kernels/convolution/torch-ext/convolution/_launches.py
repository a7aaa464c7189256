"""The two kernels, on tensors of any layout."""

from math import prod

import torch
from torch import Tensor

from ._call import call
from ._maps import aligned, channels_last
from ._ops import ops
from ._torch import first_default

CONVOLVE, ARRANGE = ops.convolve.default, ops.arrange.default
MOST_TAPS: int = first_default(ops.most_taps.default)


def arranged(weight: Tensor, last_tap: bool) -> Tensor:
    """Returns it with its channels last. With `last_tap` it has no axis of time."""
    outputs, channels, *taps = weight.shape
    if not last_tap and not (weight.is_contiguous() and 1 < prod(taps) <= MOST_TAPS):
        return channels_last(weight)
    kept = taps[last_tap:]
    flat = weight.contiguous().view(outputs, channels, -1)
    out: Tensor = call(ARRANGE, (flat,), prod(taps) - prod(kept))
    return out.view(outputs, *kept, channels).movedim(-1, 1)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    before: Tensor | None,
    residual: Tensor | None,
    *options: int,
) -> Tensor:
    """Takes pictures or videos, and an arranged weight. The options are those of the binding."""
    is_flat, channels_first = x.dim() == 4, options[-1]
    x, bias = channels_last(x), None if bias is None else aligned(bias)
    before = None if before is None else channels_last(before)
    if residual is not None:
        residual = aligned(residual) if channels_first else channels_last(residual)
        residual = residual.unsqueeze(2) if is_flat else residual
    x, weight = (x.unsqueeze(2), weight.unsqueeze(2)) if is_flat else (x, weight)
    out: Tensor = call(CONVOLVE, (x, weight, bias, before, residual), *options)
    return out.squeeze(2) if is_flat else out


def _convolved_like(
    x: Tensor, weight: Tensor, bias: object, before: Tensor | None, residual: object, *options: int
) -> Tensor:
    front, back, has_margin, upsample, _, channels_first = options
    frames = front + (0 if before is None else before.shape[2]) + x.shape[2] + back
    sides = (size * (1 + upsample) - 2 * (not has_margin) for size in x.shape[3:])
    shape = x.shape[0], weight.shape[0], frames - weight.shape[2] + 1, *sides
    layout = torch.contiguous_format if channels_first else torch.channels_last_3d
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=layout)


def _arranged_like(weight: Tensor, skipped: int) -> Tensor:
    return weight.new_empty(weight.shape[0], weight.shape[2] - skipped, weight.shape[1])


torch.library.register_fake(CONVOLVE, _convolved_like)
torch.library.register_fake(ARRANGE, _arranged_like)
