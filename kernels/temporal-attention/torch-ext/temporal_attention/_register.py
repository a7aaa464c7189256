"""Registers the ops' fakes, for torch.compile and meta tensors, and their gradients.

A gradient's formula is on the op itself, so a traced or exported graph keeps it.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ._arguments import no_gradient
from ._call import call, refuse_derivative
from ._layout import empty_mask
from ._ops import ops
from ._sdpa import empty_gradients, empty_like, empty_lse, gradients_by, save_for_backward


def _empty_table(like: Tensor, target: list[float], source: list[float], *curve: float) -> Tensor:
    return like.new_empty((len(target) + 1, len(source) + 1), dtype=torch.float32)


def _backward(tensors: Sequence[Tensor | None], *options: object) -> Any:
    return call(ops.attention_backward.default, tensors, *options[:3])


def _refuse(name: str, ctx: Any, *grads: Tensor) -> None:
    raise no_gradient(name)


def register() -> None:
    fake = torch.library.register_fake
    fake(ops.bias_table.default, _empty_table)
    fake(ops.attention.default, lambda q, *_: (empty_like(q), empty_lse(q)))
    fake(ops.stock_attention.default, lambda q, *others: (empty_like(q, others[-1]), empty_lse(q)))
    fake(ops.int8_attention.default, lambda q, *_: empty_like(q))
    fake(ops.sol_attention.default, lambda q, *others: (empty_like(q), empty_mask(q, others[-1])))
    fake(ops.attention_backward.default, empty_gradients)
    for op in (ops.attention.default, ops.stock_attention.default):
        torch.library.register_autograd(
            op, gradients_by(_backward), setup_context=save_for_backward
        )
    refuse_derivative(ops.attention_backward.default)
    for name in ("int8_attention", "sol_attention"):
        torch.library.register_autograd(getattr(ops, name).default, partial(_refuse, name))
