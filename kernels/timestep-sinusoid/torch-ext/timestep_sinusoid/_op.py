"""The op's shapes for a compiler, and its autograd formula."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative, register_fake
from ._kernels import Gradients, register_gradients
from ._ops import ops

FORWARD, _BACKWARD = ops.timestep_sinusoid.default, ops.timestep_sinusoid_backward.default


def _empty_embedding(timesteps: Tensor, embedding_dim: int, *options: object) -> Tensor:
    if timesteps.dim() != 1:
        raise ValueError(f"timesteps has shape {tuple(timesteps.shape)}; expected one dimension")
    return timesteps.new_empty((timesteps.shape[0], embedding_dim), dtype=torch.float32)


def _save(ctx: Any, timesteps: Tensor, embedding_dim: int, *options: object) -> None:
    ctx.save_for_backward(timesteps)
    ctx.options = options


def _gradients(ctx: Any, grad: Tensor) -> Gradients:
    (timesteps,) = ctx.saved_tensors
    result = call(_BACKWARD, (grad, timesteps), *ctx.options)
    return result.to(timesteps.dtype), *[None] * (1 + len(ctx.options))


register_fake(FORWARD, _empty_embedding)
torch.library.register_fake(_BACKWARD, lambda grad, timesteps, *_: grad.new_empty(timesteps.shape))
register_gradients(FORWARD, _save, _gradients)
refuse_derivative(_BACKWARD)
