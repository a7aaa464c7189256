"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._call import register_fake
from ._ops import ops


def _embedding(timesteps: Tensor, embedding_dim: int, *options: object) -> Tensor:
    if timesteps.dim() != 1:
        raise ValueError(f"timesteps has shape {tuple(timesteps.shape)}; expected one dimension")
    return timesteps.new_empty((timesteps.shape[0], embedding_dim), dtype=torch.float32)


def _timesteps_grad(grad: Tensor, timesteps: Tensor, *options: object) -> Tensor:
    return grad.new_empty(timesteps.shape)


def register() -> None:
    register_fake(ops.timestep_sinusoid.default, _embedding)
    torch.library.register_fake(ops.timestep_sinusoid_backward.default, _timesteps_grad)
