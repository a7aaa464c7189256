"""Backpropagates an undefined gradient, as a module's backward hook does for an unused output."""

import torch


class _PassesNone(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x.clone())
    backward = staticmethod(lambda ctx, grad: None)


def gradients_from_none(out, inputs):
    return torch.autograd.grad(_PassesNone.apply(out).sum(), inputs, allow_unused=True)
