import pytest
import torch
from tiny_families import Tiny
from torch.nn.attention import SDPBackend, sdpa_kernel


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
