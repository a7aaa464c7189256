"""For the tests of traces: a small model with branches and shared inputs, and planted faults."""

import torch
from torch import nn

import samebits


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(8)
        self.q, self.k = nn.Linear(8, 8), nn.Linear(8, 8)
        self.ff = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8), nn.Dropout(0.0))
        self.gate = nn.Parameter(torch.randn(8))

    def forward(self, x, scale=1.0):
        normed = self.norm(x)
        return x + self.gate * self.ff(self.q(normed) * self.k(normed) * scale)


class Model(nn.Module):
    """`run_block` stands for a checkpoint."""

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Linear(4, 8), nn.Linear(8, 4)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.run_block = nn.Module.__call__

    def forward(self, x):
        x = self.embed(x)
        for block in self.blocks:
            x = self.run_block(block, x)
        return self.head(x)


def model(device="cpu"):
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        return Model().to(device)


def inputs(batch=3, seed=0, device="cpu"):
    x = torch.randn(batch, 5, 4, generator=torch.Generator().manual_seed(seed))
    return x.to(device).requires_grad_()


def step(model, x=None):
    """The trace of a forward and a backward."""
    with samebits.trace(model) as run:
        model(inputs() if x is None else x).square().sum().backward()
    return run


def flipped(tensor, place=0, bit=0):
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)
    bits = copy.view(-1).view(getattr(torch, f"int{8 * copy.element_size()}"))
    bits[place % len(bits)] ^= torch.tensor(1 << bit).to(bits)
    return copy


class FlipForward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, place, bit):
        return flipped(x, place, bit)

    @staticmethod
    def backward(ctx, grad):
        return grad, None, None


def flip_output(module, place=0, bit=0):
    return module.register_forward_hook(lambda _, __, out: FlipForward.apply(out, place, bit))


def flip_incoming_gradient(module, place=0, bit=0):
    def plant(_, __, out):
        out.register_hook(lambda grad: flipped(grad, place, bit))

    return module.register_forward_hook(plant)
