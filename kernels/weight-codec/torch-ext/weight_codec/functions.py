"""The public functions."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from ._call import call
from ._op import DECODE, ENCODE, MEASURE

# The exponent's bits, in the byte that follows the sign.
_EXPONENTS = {torch.bfloat16: 0xFF, torch.float16: 0xF8}
_SAMPLES = 2**16  # So many weights tell which exponents are the commonest.
_ALIGNMENT = 16


@dataclass(frozen=True, eq=False)
class Coded:
    """A tensor as `encode` stores it.

    Attributes:
        data: Flat bytes, on any device.
        is_compressed: False if they are the tensor's own, because a code would be no shorter.
    """

    data: Tensor = field(repr=False)
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    is_compressed: bool

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def to(self, device: torch.device | str | int, *, non_blocking: bool = False) -> "Coded":
        """Returns it on another device, where it decodes to the same bytes."""
        return replace(self, data=self.data.to(device=device, non_blocking=non_blocking))


def encode(weight: Tensor) -> Coded:
    """Returns a copy of a dense tensor, which is compressed if it is bfloat16 or float16.

    It stays on the tensor's device, and waits for that device to learn its size.
    """
    if not isinstance(weight, Tensor):
        raise ValueError(f"encode: weight has type {type(weight).__name__}; expected a tensor")
    if weight.layout != torch.strided or weight.is_nested or weight.is_quantized:
        raise ValueError("encode: weight is sparse, nested or quantized; expected a dense one")
    if not (weight.is_cpu or weight.is_cuda):
        raise ValueError(f"encode: weight is on {weight.device}; expected the CPU or a CUDA GPU")
    weight = weight.detach().resolve_conj().resolve_neg()
    strides = torch.empty_like(weight, device="meta").stride()
    if strides != weight.stride() or weight.data_ptr() % _ALIGNMENT:
        weight = weight.new_empty_strided(weight.shape, strides).copy_(weight)
    flat = _in_memory_order(weight)
    code = _code(flat) if weight.dtype in _EXPONENTS and len(flat) else None
    if code is None or code.nbytes >= flat.nbytes:
        kept = flat.view(torch.uint8).clone()
        return Coded(kept, tuple(weight.shape), strides, weight.dtype, is_compressed=False)
    return Coded(code, tuple(weight.shape), strides, weight.dtype, is_compressed=True)


def decode(coded: Coded) -> Tensor:
    """Returns a new tensor with the bytes that were encoded, on the device that `coded` is on."""
    if not isinstance(coded, Coded):
        raise ValueError(
            f"decode: coded has type {type(coded).__name__}; expected what encode gave"
        )
    if coded.is_compressed:
        weight: Tensor = call(DECODE, (coded.data,), coded.shape, coded.strides, coded.dtype)
        return weight
    weight = coded.data.new_empty_strided(coded.shape, coded.strides, dtype=coded.dtype)
    _in_memory_order(weight).view(torch.uint8).copy_(coded.data)
    return weight


def _in_memory_order(dense: Tensor) -> Tensor:
    return dense.as_strided((dense.numel(),), (1,))


def _code(flat: Tensor) -> Tensor:
    # An odd step does not stay in a few columns of a matrix.
    sample = flat.view(torch.int16)[:: len(flat) // _SAMPLES | 1]
    counts = torch.bincount((sample.cpu() >> 7) & _EXPONENTS[flat.dtype], minlength=256)
    symbols = counts.argsort(descending=True, stable=True)[:9].tolist()
    ends = call(MEASURE, (flat,), symbols).cumsum(0)
    code: Tensor = call(ENCODE, (flat, ends), symbols, int(ends[-1]))
    return code
