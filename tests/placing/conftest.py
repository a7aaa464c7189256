import copy
from types import SimpleNamespace

import pytest
import torch
from placed import size_of
from torch import nn

import samebits


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width, bias=False)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


class Stack(nn.Module):
    def __init__(self, width=128, depth=24):
        super().__init__()
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return x


@pytest.fixture
def stack(device):
    """A model on the host, its stock twin on the device, and an input."""
    with torch.random.fork_rng([]):
        torch.manual_seed(0)
        model, x = Stack().bfloat16().requires_grad_(False), torch.randn(1, 4, 128).bfloat16()
    size = size_of(model)
    return SimpleNamespace(
        model=model,
        stock=copy.deepcopy(model).to(device),
        x=x.to(device),
        size=size,
        place=lambda share: samebits.place(model, max_memory=int(share * size), device=device),
    )
