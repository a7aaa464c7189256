"""The switches' attention op, with a note of each call. On a CPU it runs nothing of its own."""

from types import SimpleNamespace

import pytest

import samebits
from samebits.switches import attention


@pytest.fixture
def attended(kernel, monkeypatch):
    """Lists the calls that reach the op."""
    op, calls = kernel("attention"), []

    def noted(*args, **kwargs):
        return calls.append("attention") or op.attention(*args, **kwargs)

    monkeypatch.setitem(attention._ops, "attention", SimpleNamespace(attention=noted))
    samebits.register()
    return calls
