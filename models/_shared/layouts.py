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
        return why_not_op(call, _OP, x) if _OP in call.ops else f"the package lacks {_OP}"

    def to_rows(self, call: Call, x: Tensor) -> Any:
        if x.is_contiguous() or x.dim() != 3 or self.why_not(call, None, None, x):
            return x.contiguous()
        return call.ops[_OP].transpose(x.mT)

    def laid_out_like(self, call: Call, given: Tensor, x: Tensor) -> Any:
        """Returns x with the strides that a sum with `given` has."""
        if given.is_contiguous() or (given.stride(-1) == 1 and given.stride(0) >= given.stride(1)):
            return x
        if x.dim() == 3 and given.mT.is_contiguous() and not self.why_not(call, None, None, x):
            return call.ops[_OP].transpose(x).mT
        return torch.empty_like(given, dtype=x.dtype).copy_(x)


TRANSPOSITION = Transposition()
