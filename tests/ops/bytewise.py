"""What the ops' tests have in common."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode


def same_bytes(a, b):
    def raw(tensor):
        return (
            tensor.detach()
            .cpu()
            .flatten()
            .clone(memory_format=torch.contiguous_format)
            .view(torch.uint8)
        )

    return a.shape == b.shape and a.dtype == b.dtype and torch.equal(raw(a), raw(b))


def error(actual, exact):
    return float((actual.double() - exact).norm() / exact.norm())


def with_gradients(function, q, k, v, grad):
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    out = function(*leaves)
    return [out.detach(), *torch.autograd.grad(out, leaves, grad.to(out.dtype))]


class OpsRun(TorchDispatchMode):
    """`names` are the ops that were called inside it, with their namespaces."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.append(func.name())
        return func(*args, **(kwargs or {}))

    def count(self, namespace, op):
        return sum(name.startswith(namespace) and name.endswith(f"::{op}") for name in self.names)
