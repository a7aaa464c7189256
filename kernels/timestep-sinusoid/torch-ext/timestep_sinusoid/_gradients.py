"""Autograd. The formula is registered on the op itself, so a traced or exported graph keeps it."""

from typing import Any

import torch
from torch import Tensor

from ._call import call, refuse_derivative
from ._ops import ops


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    timesteps, _, *ctx.options = inputs
    ctx.save_for_backward(timesteps)


def _timesteps_grad(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (timesteps,) = ctx.saved_tensors
    result = call(ops.timestep_sinusoid_backward.default, (grad, timesteps), *ctx.options)
    return result.to(timesteps.dtype), None, *(None for _ in ctx.options)


def register() -> None:
    forward = ops.timestep_sinusoid.default
    torch.library.register_autograd(forward, _timesteps_grad, setup_context=_save)
    refuse_derivative(ops.timestep_sinusoid_backward.default)
