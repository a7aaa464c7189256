"""Layers for `kernels.kernelize`."""

import torch
from torch import Tensor, nn

from . import functions
from ._formulas import formula_of, wraps_function

_DTYPES = torch.bfloat16, torch.float16, torch.float32

# The module that `kernels` makes of a function passes its calls on to the layer, and another
# `self` gets the function itself.
_ANOTHER = nn.Module()


class apply_rotary_transformers(nn.Module):
    """Stands in for what transformers calls `rotary_pos_emb`, with each model's own bytes."""

    has_backward = True
    can_torch_compile = True

    def forward(
        self, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1
    ) -> tuple[Tensor, Tensor]:
        own = type(self)  # kernelize binds this method to the model's module.
        if own.forward is apply_rotary_transformers.forward:
            formula = "gpt-oss" if 2 * cos.shape[-1] == q.shape[-1] else "llama"
        else:
            formula = formula_of(own)
            if formula is None or not _fits(formula, q, k, cos, sin, unsqueeze_dim):
                module = _ANOTHER if wraps_function(own) else self
                return own.forward(module, q, k, cos, sin, unsqueeze_dim)  # type: ignore[arg-type]
        if formula == "llama":
            return functions.apply_rotary_transformers(q, k, cos, sin, unsqueeze_dim)
        if formula == "gpt-oss":
            cos, sin = cos.unsqueeze(unsqueeze_dim), sin.unsqueeze(unsqueeze_dim)
            return functions.rotate(q, k, cos, sin, contiguous=True)
        wide = functions.apply_rotary_transformers(q, k, cos.float(), sin.float(), unsqueeze_dim)
        return wide[0].to(q.dtype), wide[1].to(q.dtype)


def _fits(formula: str, q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, axis: int) -> bool:
    """Says whether the op takes these arguments, and means by them what the model does."""
    if q.dtype != k.dtype or cos.dtype != sin.dtype or cos.shape != sin.shape:
        return False
    if q.dtype not in _DTYPES or cos.dtype not in _DTYPES or q.dim() > 4 or cos.dim() == 0:
        return False
    *rows, columns = cos.unsqueeze(axis).shape
    channels = 2 * columns if formula == "gpt-oss" else columns
    for x in (q, k):
        if x.dim() <= len(rows) or x.shape[-1] != channels or channels % 2 or x.stride(-1) != 1:
            return False
        for size, whole in zip(rows, x.shape[-1 - len(rows) :], strict=False):
            if size != 1 and size != whole:
                return False
    return True
