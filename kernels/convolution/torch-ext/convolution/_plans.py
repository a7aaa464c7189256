"""Finds the fastest way that has the bytes of a call of torch's, once for each kind of call.

cuDNN picks its kernel by the shapes, the layouts and its settings, and its kernels add in several
orders. In torch's usual layout it also transposes its input and its output.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ._maps import channels_last, with_strides
from ._once import Once, normal_source, same_bytes
from ._ways import Sizes, Way, ways_for

# Two orders of a sum round to the same half float at all but one output in thousands.
_OUTPUTS_COMPARED, _MOST_ROUNDS = 1 << 19, 32
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
CUDNN_ALIGNMENT = 32  # Its choice also depends on the addresses, up to this many bytes.


class Plan(NamedTuple):
    """A way that has given the bytes of torch's call.

    Attributes:
        strides: Those of torch's result.
    """

    way: Way
    strides: Sizes

    @property
    def is_kernel(self) -> bool:
        """Tells whether the op's own kernel runs, which alone takes the keywords."""
        return self.way.chunk > 0

    def __call__(
        self,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        *,
        before: Tensor | None = None,
        upsample: bool = False,
        residual: Tensor | None = None,
        channels_first: bool = False,
    ) -> Tensor:
        """Convolves, and returns the result with its channels last.

        Args:
            x: The input without the zeros. It is copied unless its channels are last.
            before: The input's first frames, if `x` has only the others.
            upsample: Each pixel of `x` stands for two by two of the input.
            residual: It is added after the bias, and copied unless it has the result's layout.
            channels_first: Return a contiguous result, in half floats and a width that 4 divides.
        """
        if not self.is_kernel and (
            upsample or channels_first or before is not None or residual is not None
        ):
            raise ValueError("convolution: this plan runs cuDNN, and so takes no keyword")
        return self.way.run(x, weight, bias, before, upsample, residual, channels_first)


class _Kind(NamedTuple):
    """All that may change cuDNN's choice of kernel."""

    device: torch.device
    dtype: torch.dtype
    shape: Sizes
    strides: Sizes
    weight_shape: Sizes
    weight_strides: Sizes
    stock: Way
    settings: tuple[object, ...]


def plan(
    shape: Sequence[int],
    strides: Sequence[int],
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[int],
    zeros: Sequence[int] = (),
) -> Plan | None:
    """Plans `F.conv3d(F.pad(x, zeros), weight, bias, stride, padding)`, or that of `F.conv2d`.

    It returns None if only torch's own call has those bytes, or if that is too small to tell.

    Args:
        shape: That of x.
        strides: Those of the padded x in torch's call, which is dense. They decide its bytes.
    """
    is_aligned = int(weight.storage_offset()) * weight.element_size() % CUDNN_ALIGNMENT == 0
    if not (weight.is_cuda and weight.dtype in _DTYPES and is_aligned and is_dense(weight)):
        return None
    tensors = tuple(shape), tuple(strides), tuple(weight.shape), weight.stride()
    stock = Way(tuple(zeros), tuple(stride), tuple(padding))
    found = _trials(_Kind(weight.device, weight.dtype, *tensors, stock, _settings()))
    return found if isinstance(found, Plan) else None


def is_dense(tensor: Tensor) -> bool:
    return tensor.is_contiguous() or tensor.movedim(1, -1).is_contiguous()


def _settings() -> tuple[object, ...]:
    cudnn: Any = torch.backends.cudnn
    is_deterministic = cudnn.deterministic or torch.are_deterministic_algorithms_enabled()
    return cudnn.enabled, cudnn.benchmark, cudnn.conv.fp32_precision, is_deterministic


def _compare(kind: _Kind) -> Plan | bool | None:
    if not torch.backends.cudnn.enabled:
        return False
    ways = list(ways_for(kind.stock, kind.shape, kind.weight_shape, kind.dtype, kind.device))
    normal, compared = normal_source(kind.device, kind.dtype), 0
    try:
        for _ in range(_MOST_ROUNDS):
            ways, strides, outputs = _round(kind, ways, normal)
            compared += outputs
            if not ways or outputs * _MOST_ROUNDS < _OUTPUTS_COMPARED:
                break
            if compared >= _OUTPUTS_COMPARED:
                return Plan(ways[0], strides)
    except RuntimeError as error:
        if "out of memory" not in str(error):
            raise
        return None
    return False


def _round(
    kind: _Kind, ways: list[Way], normal: Callable[..., Tensor]
) -> tuple[list[Way], Sizes, int]:
    """Drops ways until one has the bytes. It holds about as much memory as torch's call."""
    x, weight, bias = _operands(kind, normal)
    weight = with_strides(weight, kind.weight_strides)
    x = with_strides(kind.stock.padded(x), kind.strides)
    expected = kind.stock.in_torch(x, weight, bias)
    x = functional.pad(x, [-each for each in kind.stock.zeros]) if kind.stock.zeros else x
    x = channels_last(x)
    while ways and not same_bytes(ways[0].run(x, weight, bias), expected):
        ways = ways[1:]
    return ways, expected.stride(), expected.numel()


def _operands(kind: _Kind, normal: Callable[..., Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Makes every other output a sum that cancels, so that its rounding errors are all it has.

    cuDNN may take another order for a few tiles alone, which plain values would often hide.
    """
    x, bias, half = normal(*kind.shape), normal(kind.weight_shape[0]) / 8, kind.shape[1] // 2
    weight = normal(*kind.weight_shape) * prod(kind.weight_shape[1:]) ** -0.5
    x[:, half : 2 * half] = x[:, :half]
    weight[1::2, half : 2 * half] = -weight[1::2, :half]
    weight[1::2] *= 256  # Or the errors would underflow in float16.
    bias[1::2] = 0
    return x, weight, bias


_trials = Once(_compare)
