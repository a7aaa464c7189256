"""The public function, which is also its own gradient. Its argument is checked in the binding."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, register_fake
from ._ops import ops

_OP = ops.transpose.default


def transpose(x: Tensor) -> Tensor:
    """Returns a contiguous copy of `x.mT`.

    Args:
        x: (B, R, C) in bfloat16, float16 or float32, with any strides.
    """
    out: Tensor = call(_OP, (x,))
    return out


def _save(ctx: Any, inputs: object, output: object) -> None:
    ctx.set_materialize_grads(False)


def _gradient(ctx: Any, grad: Tensor | None) -> Tensor | None:
    return None if grad is None else transpose(grad)


register_fake(_OP, lambda x: x.new_empty(x.mT.shape))
torch.library.register_autograd(_OP, _gradient, setup_context=_save)
