"""The settings under which every check and benchmark runs, in a process that is ours."""

import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch


@contextmanager
def check_settings() -> Iterator[None]:
    """Turns off warnings and TF32 products, which environment variables can have turned on."""
    deterministic: Any = torch.utils.deterministic
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"), torch.enable_grad():
        if (precision := torch.get_float32_matmul_precision()) != "highest":
            stack.callback(torch.set_float32_matmul_precision, precision)
            torch.set_float32_matmul_precision("highest")
        # Where a check turns deterministic mode on, that would paint over poisoned memory.
        fills = deterministic.fill_uninitialized_memory
        stack.callback(setattr, deterministic, "fill_uninitialized_memory", fills)
        deterministic.fill_uninitialized_memory = False
        yield


@contextmanager
def fixed_threads(device: str) -> Iterator[None]:
    """Gives a CPU's checks two threads anywhere, since torch's sums depend on their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(2 if device == "cpu" else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
