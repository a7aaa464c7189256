import weakref

import pytest
import torch
from replaying_on_cpu import CpuLane
from tiny_families import Tiny
from torch.nn.attention import SDPBackend, sdpa_kernel

from samebits.contract import guards
from samebits.replaying import block, layout, recording


@pytest.fixture
def lane(monkeypatch):
    """Makes every block wait for the host, and gives the CPU a stand-in for graphs."""
    made = CpuLane()
    monkeypatch.setitem(block.LANES, "cpu", made)
    monkeypatch.setattr(guards, "_HARMLESS_MODES", (*guards._HARMLESS_MODES, "replaying_on_cpu"))
    monkeypatch.setattr(block.Lane, "mark", made.mark)  # On a busy GPU too.
    monkeypatch.setattr(block.Lane, "timed", made.timed)
    if not torch.cuda.is_available():
        monkeypatch.setattr(layout, "_ALIGNMENT", 64)
    return made


@pytest.fixture
def launches(monkeypatch):
    """The recording that served each replayed call."""
    found, call = [], recording.Recording.__call__

    def noting(self, addresses):
        found.append(weakref.ref(self))
        return call(self, addresses)

    monkeypatch.setattr(recording.Recording, "__call__", noting)
    return found


@pytest.fixture
def tiny_of(kernel, device):
    def make(name, case="bf16"):
        return Tiny(name, case, device, kernel(name).FAMILY)

    return make


@pytest.fixture
def without_cudnn():
    """For a stock and a patched backward in one process, or for a true float32.

    Under torch 2.11, cuDNN's attention faults if it gets gradients of one shape and other strides.
    Its convolutions use TF32.
    """
    others = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with sdpa_kernel(others), torch.backends.cudnn.flags(enabled=False):
        yield
