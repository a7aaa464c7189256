"""The layers. Each runs in place of the forward of transformers' class of the same name.

Both norms round where diffusers' `RMSNorm` does, and take their mean from the same kernel.
"""

from typing import Any

from torch import Tensor

from ._steps import DIFFUSERS_RMS, Call, layer
from ._steps.tensors import why_not_op


class _Norm:
    kind, fusions = None, DIFFUSERS_RMS.fusions

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        op, width = call.ops[DIFFUSERS_RMS.op], owner.weight.numel()
        if width % op.COLUMNS or not 0 < width <= op.MAX_WIDTH:
            return f"its width is not a multiple of {op.COLUMNS} up to {op.MAX_WIDTH}"
        if owner.weight.dtype != x.dtype:
            return f"its weight is {owner.weight.dtype}, beside activations in {x.dtype}"
        return why_not_op(call, DIFFUSERS_RMS.op, x)


_NORM = _Norm()


def _normed(norm: Any, call: Call, x: Tensor) -> Any:
    weight = norm.weight
    fits = x.is_contiguous() and weight.shape == x.shape[-1:]
    if (
        not fits
        or _NORM.why_not(call, norm, None, x)
        or why_not_op(call, DIFFUSERS_RMS.op, x, weight)
    ):
        return NotImplemented
    options = {"eps": norm.variance_epsilon, "norm": DIFFUSERS_RMS.formula, "weight": weight}
    return (
        call.ops[DIFFUSERS_RMS.op].norm_modulate(x.view(1, -1, len(weight)), **options).view_as(x)
    )


@layer("transformers.models.qwen3.modeling_qwen3", {"": _NORM})
def Qwen3RMSNorm(self: Any, call: Call, hidden_states: Tensor) -> Any:
    return _normed(self, call, hidden_states)


@layer("transformers.models.qwen2_5_vl.modeling_qwen2_5_vl", {"": _NORM})
def Qwen2_5_VLRMSNorm(self: Any, call: Call, hidden_states: Tensor) -> Any:
    return _normed(self, call, hidden_states)
