import pytest
from tiny_families import Tiny


@pytest.fixture
def tiny_of(kernel, device):
    def make(name, case="bf16"):
        return Tiny(name, case, device, kernel(name).FAMILY)

    return make
