"""The shape of the op's result, for a compiler."""

import torch

from ._call import register_fake
from ._ops import ops

FORWARD = ops.digest.default

register_fake(FORWARD, lambda tensor, _: tensor.new_empty(tensor.shape[:1], dtype=torch.int64))
