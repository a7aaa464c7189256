import pytest
import torch

import samebits


@pytest.fixture(autouse=True)
def _no_earlier_graphs():
    torch.compiler.reset()
    samebits.compile_report(clear=True)
