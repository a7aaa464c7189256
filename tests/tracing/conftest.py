import gc

import pytest

from samebits.tracing import run


@pytest.fixture(autouse=True, scope="module")
def loaded_once(kernel):
    """Finding the op takes longer than these models."""
    op = kernel("tensor-digest")
    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(run, "get_kernel", lambda name, version: op)
        yield


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()
