"""A linear layer takes in the steps after it."""

import pytest
import torch
from test_backend import drawn
from torch.nn.functional import dropout, gelu, linear, silu
from with_ops import matched

from samebits.compiling import matching

pytestmark = pytest.mark.usefixtures("without_grad", "at_any_size")


@pytest.fixture
def at_any_size(monkeypatch):
    """Lets small chains on any device go to the op."""
    names = matching._matchers()["linear"].__globals__
    monkeypatch.setitem(names, "is_on_hopper", lambda x: True)
    monkeypatch.setitem(names, "LEAST_ROWS", 8)
    monkeypatch.setitem(names, "LEAST_WIDTH", 16)
    monkeypatch.setitem(names, "LEAST_WORK", 1)


def swiglu(x, w, b):
    value, gate = linear(x, w, b).chunk(2, dim=-1)
    return value * silu(gate)


def reused(x, w, b):
    y = linear(x, w, b)
    return gelu(y) - y


TAKEN = {
    "gelu": lambda x, w, b: gelu(linear(x, w, b)),
    "two weights": lambda x, w, b: silu(linear(x, w)) * linear(x, w.flip(0), b),
    "halves": swiglu,
    "a residual": lambda x, w, b: dropout(linear(x, w), training=False) + x,
    "a gate": lambda x, w, b: x + x[:, :1] * linear(x, w, b),
    "a prefix": lambda x, w, b: torch.cat([x, gelu(linear(x, w, b), approximate="tanh")], 2),
}
LEFT = {
    "no step": linear,
    "few rows": lambda x, w, b: gelu(linear(x[:1], w, b)),
    "another user": reused,
    "a float32 gate": lambda x, w, b: x + b.float() * linear(x, w),
    "a broadcast residual": lambda x, w, b: b + linear(x, w),
    "a transposed residual": lambda x, w, b: x.mT.contiguous().mT + linear(x, w),
}


def arguments(device):
    return drawn(2, 5, 32, device=device), drawn(32, 32, device=device), drawn(32, device=device)


@pytest.mark.parametrize("name", TAKEN)
def test_the_whole_chain_goes_to_the_op(device, name):
    backend = matched(TAKEN[name], *arguments(device))
    assert backend.used == {"linear": 1}
    assert backend.names.isdisjoint({"linear", "gelu", "silu", "mul", "add", "cat"})


@pytest.mark.parametrize("name", LEFT)
def test_any_other_chain_is_left_alone(device, name):
    assert matched(LEFT[name], *arguments(device)).used == {}
