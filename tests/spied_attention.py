"""The switches' attention op, with a note of each call. On a CPU it runs nothing of its own."""

from types import SimpleNamespace

import pytest

import samebits
from samebits.switches import attention


@pytest.fixture
def attended(kernel, monkeypatch):
    """Lists the calls that reach the op, each as the name of its function."""
    op, calls = kernel("attention"), []

    def noting(name):
        return lambda *args, **kwargs: calls.append(name) or getattr(op, name)(*args, **kwargs)

    names = "attention", "scaled_dot_product_attention"
    monkeypatch.setitem(
        attention._ops, "attention", SimpleNamespace(**{name: noting(name) for name in names})
    )
    samebits.register()
    return calls
