"""What rules out fusing one of H3's RMSNorms, and the dtype in which autocast gives it to an op."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.modules.normalization import RMSNorm

from ._family.guards import DTYPES, PLAIN, UNLIKE, against_alignment, against_tensors
from ._family.offloading import against_bypassing, parameters_of
from ._family.torch_private import NORM_AUTOCASTS, parameter


def against_rms_norm(norm: Any, max_width: int, x: Tensor, *others: Tensor) -> str | None:
    """`others` go into the same op. An offloaded weight is not yet where x is."""
    if type(norm) is not RMSNorm:
        return "it is not a plain RMSNorm"
    if reason := against_bypassing(norm):
        return reason
    weight = parameter(norm, "weight")
    if weight is None or norm.eps is None or weight.dim() != 1:
        return "it has no weight of one axis, or no eps"
    dtype = _dtype_beside(x, x)
    if _dtype_beside(x, weight) != dtype or dtype not in DTYPES or weight.dtype not in DTYPES:
        return f"its weight is {weight.dtype}, beside activations in {x.dtype}"
    if weight.shape[0] % 4 or weight.shape[0] > max_width:
        return f"its width is not a multiple of 4 up to {max_width}"
    if type(weight) not in PLAIN:
        return "its weight is of a subclass"
    for each in (x, *others):
        if reason := against_tensors(each):
            return reason
        if each.dtype != dtype and _dtype_beside(x, each) != dtype:
            return UNLIKE
    # A widened copy is aligned.
    return against_alignment([t for t in (x, weight) if t.dtype == dtype]) if x.is_cuda else None


def norms_widen(x: Tensor) -> bool:
    """From torch 2.12 on, under CUDA autocast. The residual stream is then float32 too."""
    return _autocasts(x) and x.element_size() < 4


def as_norms_take(x: Tensor) -> Tensor:
    """An argument of torch's RMSNorm, once autocast has had it."""
    return x.float() if norms_widen(x) else x


def weight_of(norm: Any, x: Tensor) -> Tensor:
    """Of a norm that there is no reason against fusing."""
    weight: Any = parameters_of(norm, x)[0]
    return as_norms_take(weight)


def _autocasts(x: Tensor) -> bool:
    return NORM_AUTOCASTS and torch.is_autocast_enabled() and x.is_cuda


def _dtype_beside(x: Tensor, tensor: Tensor) -> torch.dtype:
    return torch.float32 if _autocasts(x) and tensor.element_size() < 4 else tensor.dtype
