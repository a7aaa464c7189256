"""The ops, and the shape of a decoded tensor for a compiler."""

import torch

from ._ops import ops

MEASURE, ENCODE, DECODE = ops.measure.default, ops.encode.default, ops.decode.default

torch.library.register_fake(
    DECODE, lambda data, shape, strides, dtype: data.new_empty_strided(shape, strides, dtype=dtype)
)
