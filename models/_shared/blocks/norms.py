"""The kinds of norm that the ops stand in for, and what rules out fusing one."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._family import Fusion
from .._family.guards import PLAIN, against_alignment, against_tensors
from .._family.offloading import against_bypassing
from .._family.stock_code import RMS_NORM
from .._family.torch_private import NORM_AUTOCASTS, parameter
from .ops import ARITHMETIC, COLUMNS, MAX_WIDTH

_TORCH, _DIFFUSERS = "torch.nn.modules.normalization", "diffusers.models.normalization"
_LAYER_NORM = ("torch.nn.functional:layer_norm", "torch:layer_norm")
_LAYER_KERNELS = ("layer_norm", "native_layer_norm")


@dataclass(frozen=True)
class Norm:
    """A class of norms.

    Attributes:
        kind: What the ops call it.
        modulation: norm-modulate, as it stands in for this norm.
        code: The functions that a fused op then skips, and `follows` what they depend on.
        in_float: It computes in float32, and so does the modulation that follows it.
    """

    home: str
    name: str
    kind: str
    modulation: Fusion
    rotation: Fusion
    code: tuple[str, ...]
    follows: tuple[str, ...] = ()
    in_float: bool = False

    def against(self, norm: Any, x: Tensor, width: int | None) -> str | None:
        """The norm is to be of `width` columns of x. The report knows no width."""
        if type(norm).__name__ != self.name or type(norm).__module__ != self.home:
            return f"it is not a plain {self.name}"
        if reason := against_bypassing(norm) or against_tensors(x):
            return reason
        shape = norm.dim if self.kind == "diffusers_rms" else norm.normalized_shape
        if len(shape) != 1 or width not in (None, shape[0]) or norm.eps is None:
            return "it is not of the last axis alone, or has no eps"
        width = shape[0]
        if width % COLUMNS or width > MAX_WIDTH:
            return f"its width is not a multiple of {COLUMNS} up to {MAX_WIDTH}"
        weight, bias = parameter(norm, "weight"), parameter(norm, "bias")
        if bias is not None and (self.kind != "layer" or weight is None):
            return "it has a bias"
        if weight is None:
            return self._against_order(x, (), width)
        present = (weight,) if bias is None else (weight, bias)
        for each in present:
            if type(each) not in PLAIN:
                return "its weight is of a subclass"
            if each.dtype != x.dtype and not self._takes_in_another_dtype(each, x):
                return f"its weight is {each.dtype}, beside activations in {x.dtype}"
        return self._against_order(x, present, width)

    def widens(self, norm: Any, x: Tensor) -> bool:
        """Whether stock takes a half x as float32, and returns that."""
        if self.kind != "diffusers_rms":
            return not self.in_float and self._autocasts(x) and x.element_size() == 2
        if x.element_size() != 2 or norm is None:
            return False
        return getattr(parameter(norm, "weight"), "dtype", None) == torch.float32

    def is_mixed(self, weight: Tensor | None, x: Tensor) -> bool:
        """With a weight wider than x, torch's RMSNorm computes as diffusers' does on floats."""
        is_unlike = self.kind == "rms" and weight is not None and weight.dtype != x.dtype
        return is_unlike and not self._autocasts(x)

    def _autocasts(self, x: Tensor) -> bool:
        if not (torch.is_autocast_enabled() and x.is_cuda):
            return False
        return self.kind == "layer" or (self.kind == "rms" and NORM_AUTOCASTS)

    def _takes_in_another_dtype(self, weight: Tensor, x: Tensor) -> bool:
        if self.in_float or (weight.element_size() in (2, 4) and self._autocasts(x)):
            return True
        is_master = weight.dtype == torch.float32 and torch.is_autocast_enabled(x.device.type)
        return is_master and self.kind != "layer"

    def _against_order(self, x: Tensor, parameters: tuple[Tensor, ...], width: int) -> str | None:
        """Where torch's kernel sums in another order than the ops."""
        if self.kind != "layer" and x.stride(-1) != 1:
            return "its input is transposed"
        if not x.is_cuda:
            return None
        weight = parameters[0] if parameters else None
        has_mean = self.kind == "diffusers_rms" or self.is_mixed(weight, x)
        if has_mean and not _mean_is_in_order(x, width):
            return "torch's mean has another order at this size"
        return against_alignment((x, *parameters))


def _mean_is_in_order(x: Tensor, width: int) -> bool:
    """With fewer than 16 rows, ATen gives a wide row more lanes."""
    return width == 128 or (128 < width <= 8160 and not 0 < x.numel() < 16 * width)


def _norm(home: str, name: str, kind: str, kernels: tuple[str, ...], **more: Any) -> Norm:
    rotating = (*kernels, *ARITHMETIC, "sub.Tensor", "addcmul_")
    fusions = Fusion("norm-modulate", *kernels, *ARITHMETIC), Fusion("norm-rotary", *rotating)
    return Norm(home, name, kind, *fusions, **more)


LAYER = _norm(
    _TORCH, "LayerNorm", "layer", _LAYER_KERNELS, code=(f"{_TORCH}:LayerNorm.forward", *_LAYER_NORM)
)
FLOAT_LAYER = _norm(
    _DIFFUSERS,
    "FP32LayerNorm",
    "layer",
    _LAYER_KERNELS,
    code=(f"{_DIFFUSERS}:FP32LayerNorm.forward", *_LAYER_NORM),
    follows=(
        *("normalized_shape", "weight", "bias", "eps"),
        *("self.weight is not None", "self.bias is not None"),
    ),
    in_float=True,
)
RMS = _norm(_TORCH, "RMSNorm", "rms", ("rms_norm", "_fused_rms_norm"), code=RMS_NORM)
DIFFUSERS_RMS = _norm(
    _DIFFUSERS,
    "RMSNorm",
    "diffusers_rms",
    ("pow.Tensor_Scalar", "mean.dim", "rsqrt"),
    code=(f"{_DIFFUSERS}:RMSNorm.forward", "torch:rsqrt"),
    follows=(
        *("weight", "bias", "eps", "self.weight is not None", "self.bias is not None"),
        "self.weight.dtype in [torch.float16, torch.bfloat16]",
        "is_torch_npu_available() and self.weight is not None",
    ),
)
