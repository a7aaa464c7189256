"""The order in which torch sums over the channels, which follows the tensor's shape and strides.

It is worked out as torch's reductions choose their launch, and then compared with torch once.
"""

from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ._call import call
from ._formula import Padding, copied, normalized, surrounded
from ._maps import channels_last
from ._once import Once, normal_source, same_bytes
from ._ops import ops

Sizes = tuple[int, ...]

NORMS = (None, "l2", "rms")
_WARP, _THREADS, _MOST_BYTES = 32, 512, 2**31 - 1
_LEAST_PIXELS = 512  # With fewer, torch shapes its blocks otherwise.
# A mean that is rounded to a half float shows another order in one pixel of many thousands.
_PIXELS_THAT_TELL = 1 << 20


class Order(NamedTuple):
    """See csrc/norm.h."""

    lanes: int = 1
    blocks: int = 1
    parts: int = 1
    in_fours: bool = False


def launch(
    tensors: tuple[Tensor | None, ...],
    norm: str | None,
    order: Order,
    eps: float,
    silu: bool = False,
    padding: Padding = Padding(),  # noqa: B008
    upsample: bool = False,
    keeps_sum: bool = False,
) -> list[Tensor]:
    """Runs the kernel on x, bias, residual, residual_bias, weight and before."""
    assert tensors[0] is not None
    channels, elements = tensors[0].shape[1], tensors[0].numel()
    factor = channels**0.5 if norm == "l2" else _single(elements // channels) / _single(elements)
    options = NORMS.index(norm), order, factor, eps, silu, *padding, upsample, keeps_sum
    results: list[Tensor] = call(ops.channel_norm.default, tensors, *options)
    return results


def _results_like(x: Tensor, *others: Any) -> list[Tensor]:
    before, (*padding, upsample, keeps_sum) = others[4], others[10:]
    return [surrounded(x, before, Padding(*padding), upsample), *[copied(x)] * keeps_sum]


torch.library.register_fake(ops.channel_norm.default, _results_like)


def _single(count: int) -> float:
    """Rounds to 24 bits, with ties to even, as torch does for the factor of a mean."""
    unit: int = 2 ** max(count.bit_length() - 24, 0)
    return round(count / unit) * unit


def _guess(shape: Sizes, strides: Sizes, itemsize: int, device: torch.device) -> Order:
    channels, inner = shape[1], strides[1]
    if inner == 1:
        in_fours = channels >= 128
        return Order(min(_floor_power(channels), _WARP), in_fours=in_fours)
    parts = 1
    while (channels // parts * inner - 1) * itemsize >= _MOST_BYTES and channels % (2 * parts) == 0:
        parts *= 2
    width, outputs = channels // parts, next(n for n in (4, 2, 1) if inner % n == 0)
    threads = _THREADS // outputs
    lanes = min(_floor_power(width), threads // _WARP)
    if width < min(16 * lanes, 256):
        return Order(parts=parts)
    gpu = torch.cuda.get_device_properties(device)
    room = gpu.multi_processor_count * (gpu.max_threads_per_multi_processor // threads)
    grid, each = _parts(prod(shape) // channels // outputs, _WARP), _parts(width, lanes)
    if each < 256 or grid > room:
        return Order(lanes, parts=parts)
    return Order(lanes, max(min(_parts(room, grid), _parts(each, 16)), _parts(each, 256)), parts)


def _floor_power(count: int) -> int:
    return 1 << (count.bit_length() - 1)


def _parts(count: int, size: int) -> int:
    return -(-count // size)


def _compare(
    norm: str, shape: Sizes, strides: Sizes, dtype: torch.dtype, device: torch.device
) -> Order | bool | None:
    pixels, is_rounded = prod(shape) // shape[1], norm == "rms" and dtype != torch.float32
    if pixels < _LEAST_PIXELS or (is_rounded and strides[1] == 1):  # Those go by eights.
        return False
    order = _guess(shape, strides, dtype.itemsize if norm == "rms" else 4, device)
    # float32 shows every difference. Its pixels are too wide for the kernel past 1,024 channels.
    is_doubtful = dtype != torch.float32 and pixels < _PIXELS_THAT_TELL and shape[1] <= 1024
    is_doubtful = is_doubtful and order == _guess(shape, strides, 4, device)
    try:
        for each in (dtype, torch.float32)[: 1 + is_doubtful]:
            normal = normal_source(device, each)
            x, weight = normal(prod(shape)).as_strided(shape, strides), normal(shape[1])
            expected = normalized(x, norm, weight, 1e-8)
            x = channels_last(x)
            if not same_bytes(
                launch((x, None, None, None, weight, None), norm, order, 1e-8)[0], expected
            ):
                return False
            del x, expected
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        return None
    return order


_trials = Once(_compare)


def order_for(norm: str | None, x: Tensor, strides: Sizes) -> Order | None:
    """Returns None if the kernel is not known to have torch's bytes for such a call."""
    found = _trials(norm, tuple(x.shape), strides, x.dtype, x.device) if norm else Order()
    return found if isinstance(found, Order) else None
