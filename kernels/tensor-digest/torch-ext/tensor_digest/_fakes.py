"""The shape of the op's result, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _digests(tensor: Tensor, largest: int) -> Tensor:
    return tensor.new_empty(tensor.shape[:1], dtype=torch.int64)


def register() -> None:
    register_fake(ops.digest.default, _digests)
