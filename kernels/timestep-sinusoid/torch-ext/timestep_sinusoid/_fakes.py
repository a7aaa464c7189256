"""The shapes of the ops' results, for torch.compile and meta tensors."""

import torch
from torch import Tensor

from ._ops import add_op_namespace_prefix


def _embedding(timesteps: Tensor, embedding_dim: int, *options: object) -> Tensor:
    if timesteps.dim() != 1:
        raise ValueError(f"timesteps has shape {tuple(timesteps.shape)}; expected one dimension")
    return timesteps.new_empty((timesteps.shape[0], embedding_dim), dtype=torch.float32)


def _timesteps_grad(grad: Tensor, timesteps: Tensor, *options: object) -> Tensor:
    return grad.new_empty(timesteps.shape)


def register() -> None:
    op = add_op_namespace_prefix("timestep_sinusoid")
    torch.library.register_fake(op, _embedding)
    torch.library.register_fake(f"{op}_backward", _timesteps_grad)
