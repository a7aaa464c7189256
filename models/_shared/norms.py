"""The kinds of norm that the ops stand in for, and what an op gets in place of one."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ._torch import NORM_AUTOCASTS
from .interface import Call, Fusion
from .tensors import ARITHMETIC, DTYPES, PLAIN

NORM_MODULATE, FLOAT_RMS = "norm-modulate", "float_rms"
_TORCH, _DIFFUSERS = "torch.nn.modules.normalization", "diffusers.models.normalization"
NOT_FLOAT = "its weight is not a plain float32 one, as loading with torch_dtype= leaves it"

Operands = tuple[Tensor, Tensor | None, Tensor | None]  # The input, the weight and the bias.


@dataclass(frozen=True)
class Norm:
    """A class of norms, as a part of a layer.

    Attributes:
        formula: What the ops call it. FLOAT_RMS takes `x.float()`, and needs a float32 weight.
        kernels: The ATen kernels that it runs.
        in_float: It computes in float32, and so does the modulation that follows it.
        op: The one that stands in for it, whose export `limit` is the greatest width.
    """

    kind: str | None
    formula: str
    kernels: tuple[str, ...]
    in_float: bool = False
    op: str = NORM_MODULATE
    limit: str = "MAX_WIDTH"

    @property
    def fusions(self) -> tuple[Fusion, ...]:
        return (Fusion(self.op, (*self.kernels, *ARITHMETIC)),)

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        found = self.operands(call, module, x, None)
        return found if isinstance(found, str) else None

    def operands(self, call: Call, norm: Any, x: Tensor, width: int | None) -> Operands | str:
        """Returns them in the dtypes that stock computes in, or why the norm must be called.

        The norm is to be of `width` columns. Only torch's RMSNorm under autocast keeps a weight
        that is wider than its input, which `mixed_norm` takes.
        """
        if call.unskippable and norm in call.unskippable:
            return call.unskippable[norm]
        on_gpu, formula = x.is_cuda, self.formula
        if reason := call.refused[on_gpu].get(self.op):
            return reason
        if type(x) not in PLAIN or x.dtype not in DTYPES or not (on_gpu or x.is_cpu):
            return "its input is of a class, a dtype or a device that the ops do not take"
        shape = norm.dim if formula == "diffusers_rms" else norm.normalized_shape
        if len(shape) != 1 or width not in (None, shape[0]) or norm.eps is None:
            return "it is not of the last axis alone, or has no eps"
        op = call.ops[self.op]
        if shape[0] % op.COLUMNS or shape[0] > getattr(op, self.limit):
            return f"its width is not a multiple of {op.COLUMNS} up to {getattr(op, self.limit)}"
        weight, bias = norm.weight, None if formula in ("rms", FLOAT_RMS) else norm.bias
        if bias is not None and (formula != "layer" or weight is None):
            return "it has a bias"
        if formula == FLOAT_RMS:
            if type(weight) not in PLAIN or weight.dtype != torch.float32:
                return NOT_FLOAT
            return x, call.load_weights(norm, x)[0] if call.load_weights else weight, None

        autocasts = formula == "layer" or (formula == "rms" and NORM_AUTOCASTS)
        autocasts = autocasts and on_gpu and torch.is_autocast_enabled()
        if weight is None:
            return x.float() if autocasts and not self.in_float else x, None, None
        is_master = weight.dtype == torch.float32
        if (autocasts and not self.in_float) or (is_master and formula == "diffusers_rms"):
            x = x.float()
        widens = self.in_float or autocasts
        for each in (weight,) if bias is None else (weight, bias):
            if type(each) not in PLAIN:
                return "its weight is of a subclass"
            if each.dtype != x.dtype and not (widens and each.dtype in DTYPES):
                is_mixed = formula == "rms" and is_master and NORM_MODULATE in call.ops
                if not (is_mixed and torch.is_autocast_enabled(x.device.type)):
                    return f"its weight is {each.dtype}, beside activations in {x.dtype}"
                if reason := call.refused[on_gpu].get(NORM_MODULATE):
                    return reason
        if call.load_weights:
            weight, bias = call.load_weights(norm, x)
        if widens:
            return x, weight.float(), None if bias is None else bias.float()
        return x, weight, bias


def mixed_norm(call: Call, norm: Any, x: Tensor, weight: Tensor) -> Any:
    """Runs torch's RMSNorm of a half x with a float32 weight, which rounds before what follows."""
    options = {"eps": norm.eps, "norm": "diffusers_rms", "round_once": True}
    return call.ops[NORM_MODULATE].norm_modulate(x, weight=weight, **options)


_LAYER_KERNELS = ("layer_norm", "native_layer_norm")
LAYER = Norm(f"{_TORCH}:LayerNorm", "layer", _LAYER_KERNELS)
FLOAT_LAYER = Norm(f"{_DIFFUSERS}:FP32LayerNorm", "layer", _LAYER_KERNELS, in_float=True)
RMS = Norm(f"{_TORCH}:RMSNorm", "rms", ("rms_norm", "_fused_rms_norm"))
DIFFUSERS_RMS = Norm(
    f"{_DIFFUSERS}:RMSNorm", "diffusers_rms", ("pow.Tensor_Scalar", "mean.dim", "rsqrt")
)
