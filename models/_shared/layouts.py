"""Takes a transposed residual stream to rows for the ops, and back to the strides of stock's."""

from typing import Any

import torch
from torch import Tensor

from .interface import Call, Fusion
from .tensors import why_not_op

_OP = "transpose"


class Transposition:
    """The two copies, as a part of a layer. They leave a contiguous stream as it is."""

    kind = None
    fusions = (Fusion(_OP, ()),)

    def why_not(self, call: Call, owner: Any, module: Any, x: Tensor) -> str | None:
        return why_not_op(call, _OP, x) if _OP in call.ops else None

    def to_rows(self, call: Call, x: Tensor) -> Any:
        if x.is_contiguous() or not _fits(call, x):
            return x.contiguous()
        return call.ops[_OP].transpose(x.mT)

    def laid_out_like(self, call: Call, given: Tensor, x: Tensor) -> Any:
        """Returns x with the strides that a sum with `given` has."""
        if given.is_contiguous() or (given.stride(-1) == 1 and given.stride(0) >= given.stride(1)):
            return x
        if _fits(call, x) and given.mT.is_contiguous():
            return call.ops[_OP].transpose(x).mT
        return torch.empty_like(given, dtype=x.dtype).copy_(x)


TRANSPOSITION = Transposition()


def _fits(call: Call, x: Tensor) -> bool:
    """Tells whether the op takes x. A package without that op uses torch's copy."""
    return _OP in call.ops and x.dim() == 3 and not why_not_op(call, _OP, x)
