"""Runs a graph with the registry's ops in it but without Inductor, which takes a moment."""

import torch
from patched import same
from test_backend import drawn

from samebits.compiling.matching import use_ops


class WithOps:
    """A backend."""

    def __init__(self):
        self.used, self.names = {}, set()

    def __call__(self, graph, _):
        self.used = use_ops(graph)
        self.names = {getattr(node.target, "__name__", node.target) for node in graph.graph.nodes}
        return graph


def norm_of(kind, device, dtype=torch.bfloat16, eps=1e-6, width=128):
    norm = kind(width, eps).to(device, dtype)
    norm.weight.copy_(drawn(width, device=device, dtype=torch.float32))
    return norm


def matched(chain, *inputs):
    """The backend, once the compiled chain has given eager's bytes and strides."""
    backend = WithOps()
    torch.compiler.reset()
    ours, eagers = torch.compile(chain, backend=backend, fullgraph=True)(*inputs), chain(*inputs)
    assert (same(ours, eagers), ours.stride()) == (True, eagers.stride())
    return backend
