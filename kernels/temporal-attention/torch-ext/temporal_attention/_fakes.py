"""The shapes of the ops' results, for torch.compile and meta tensors."""

from typing import Any

import torch
from torch import Tensor

from ._layout import empty_mask
from ._ops import add_op_namespace_prefix
from ._sdpa import empty_like, empty_lse


def _bias_table(like: Tensor, target: list[float], source: list[float], *curve: float) -> Tensor:
    return like.new_empty((len(target) + 1, len(source) + 1), dtype=torch.float32)


def _attention(q: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return empty_like(q), empty_lse(q)


def _int8_attention(q: Tensor, *others: Any) -> Tensor:
    return empty_like(q)


def _sol_attention(q: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return empty_like(q), empty_mask(q, wanted=others[-1])


def _backward(grad: Tensor, out: Tensor, lse: Tensor, *call: Any) -> tuple[Tensor, ...]:
    return tuple(map(empty_like, call[:3]))


def register() -> None:
    for name, fake in (
        ("bias_table", _bias_table),
        ("attention", _attention),
        ("stock_attention", _attention),
        ("int8_attention", _int8_attention),
        ("sol_attention", _sol_attention),
        ("attention_backward", _backward),
    ):
        torch.library.register_fake(add_op_namespace_prefix(name), fake)
