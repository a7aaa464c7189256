"""The kinds of norm that the ops stand in for, and what rules out fusing one."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._family import Fusion
from .._family.guards import against_tensors
from .._family.stock_code import RMS_NORM
from .._family.torch_private import NORM_AUTOCASTS, parameter
from .offloading import against_bypassing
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
        if len(shape) != 1 or (width is not None and width != shape[0]) or norm.eps is None:
            return "it is not of the last axis alone, or has no eps"
        if shape[0] % COLUMNS or shape[0] > MAX_WIDTH:
            return f"its width is not a multiple of {COLUMNS} up to {MAX_WIDTH}"
        weight, bias = parameter(norm, "weight"), parameter(norm, "bias")
        return self._against_parameters(weight, bias, x) or self._against_order(
            (x, weight, bias), shape[0], self.kind_for(weight, x)
        )

    def widens(self, norm: Any, x: Tensor) -> bool:
        """Whether stock takes a half x as float32, and returns that."""
        if x.element_size() != 2 or self.in_float:
            return False
        if self.kind == "diffusers_rms":
            return (
                norm is not None
                and getattr(parameter(norm, "weight"), "dtype", None) == torch.float32
            )
        return self._autocasts(x)

    def kind_for(self, weight: Tensor | None, x: Tensor) -> str:
        """With a weight wider than x, torch's RMSNorm computes as diffusers' does on floats."""
        is_mixed = self.kind == "rms" and weight is not None and weight.dtype != x.dtype
        return "diffusers_rms" if is_mixed and not self._autocasts(x) else self.kind

    def _autocasts(self, x: Tensor) -> bool:
        listed = self.kind == "layer" or (self.kind == "rms" and NORM_AUTOCASTS)
        return listed and x.is_cuda and torch.is_autocast_enabled()

    def _against_parameters(self, weight: Any, bias: Any, x: Tensor) -> str | None:
        if bias is not None and (self.kind != "layer" or weight is None):
            return "it has a bias"
        for each in (weight, bias):
            if each is not None and type(each) not in (Tensor, torch.nn.Parameter):
                return "its weight is of a subclass"
            if each is None or each.dtype == x.dtype or self.in_float:
                continue
            is_cast = each.element_size() in (2, 4) and self._autocasts(x)
            is_master = each.dtype == torch.float32 and torch.is_autocast_enabled(x.device.type)
            if not is_cast and not (is_master and self.kind != "layer"):
                return f"its weight is {each.dtype}, beside activations in {x.dtype}"
        return None

    def _against_order(self, tensors: tuple[Any, ...], width: int, kind: str) -> str | None:
        """Where torch's kernel sums in another order than the ops. The first tensor is x."""
        x = tensors[0]
        if kind == "diffusers_rms" and x.is_cuda and not _mean_is_in_order(x, width):
            return "torch's mean has another order at this size"
        if self.kind != "layer" and x.stride(-1) != 1:
            return "its input is transposed"
        if not x.is_cuda or torch.compiler.is_compiling():
            return None
        for each in tensors:
            if each is not None and each.storage_offset() % 4 and each.is_contiguous():
                return "a tensor is not aligned"
        return None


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
