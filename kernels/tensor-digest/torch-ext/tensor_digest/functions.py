"""The public function."""

import torch
from torch import Tensor

from ._call import call
from ._op import FORWARD

# The largest magnitude that is no NaN, as bits. Any other dtype has one NaN at the most.
_LARGEST = {
    torch.float64: 0x7FF0_0000_0000_0000,
    torch.float32: 0x7F80_0000,
    torch.bfloat16: 0x7F80,
    torch.float16: 0x7C00,
    torch.float8_e5m2: 0x7C,
    torch.float8_e4m3fn: 0x7E,
}


def digest(tensor: Tensor) -> Tensor:
    """Returns a hash of each `tensor[i]`: (B,) in int64, on the tensor's device.

    It is of the elements' bytes and their order. Strides do not count, and all NaNs are alike.
    For one hash of a whole tensor, pass `tensor[None]`.
    """
    if not isinstance(tensor, Tensor):
        raise ValueError(f"digest: tensor has type {type(tensor).__name__}; expected a tensor")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized:
        raise ValueError("digest: tensor is sparse, nested or quantized; expected a dense one")
    tensor = tensor.detach()
    if tensor.is_complex() and tensor.dim():
        tensor = torch.view_as_real(tensor.resolve_conj())
    digests: Tensor = call(FORWARD, (tensor,), _LARGEST.get(tensor.dtype, -1))
    return digests
