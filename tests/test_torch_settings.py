"""Each setting that picks a kernel shows in the one list of them."""

from contextlib import contextmanager
from functools import partial

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from samebits.hosts.torch_settings import kernel_settings

backends = torch.backends


@contextmanager
def switched(write, during, after):
    write(during)
    try:
        yield
    finally:
        write(after)


def attribute(owner, name, value):
    return lambda: switched(partial(setattr, owner, name), value, getattr(owner, name))


EVERY_BACKEND = ["MATH", "EFFICIENT_ATTENTION", "FLASH_ATTENTION", "CUDNN_ATTENTION"]
CHANGES = {
    "autocast": ("cpu", lambda: torch.autocast("cpu")),
    "default dtype": ("cpu", lambda: switched(torch.set_default_dtype, torch.double, torch.float)),
    "deterministic algorithms": (
        "cuda",
        lambda: switched(torch.use_deterministic_algorithms, True, False),
    ),
    "SDPA function": ("cpu", attribute(torch.nn.functional, "scaled_dot_product_attention", abs)),
    "SDPA backends": ("cpu", lambda: sdpa_kernel(SDPBackend.MATH)),
    "SDPA priority": (
        "cuda",
        lambda: sdpa_kernel([getattr(SDPBackend, x) for x in EVERY_BACKEND], set_priority=True),
    ),
    "fast path of nn.MultiheadAttention": (
        "cpu",
        lambda: switched(backends.mha.set_fastpath_enabled, False, True),
    ),
    "TF32 in products": ("cuda", attribute(backends.cuda.matmul, "fp32_precision", "tf32")),
    "float16 accumulation": (
        "cuda",
        attribute(backends.cuda.matmul, "allow_fp16_accumulation", True),
    ),
    "SM carve-out": ("cuda", lambda: switched(torch._C._set_sm_carveout_experimental, 8, None)),
    "cudnn.benchmark": ("cuda", attribute(backends.cudnn, "benchmark", True)),
    "flush denormal": ("cpu", lambda: switched(torch.set_flush_denormal, True, False)),
    "mkldnn.enabled": ("cpu", attribute(backends.mkldnn, "enabled", False)),
    "float32 in CPU products": ("cpu", attribute(backends.mkldnn.matmul, "fp32_precision", "bf16")),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_setting_shows_under_its_name(name):
    device_type, change = CHANGES[name]
    before = kernel_settings(device_type)
    with change():
        during = kernel_settings(device_type)
    assert [name for name, _ in during.items() - before.items()] == [name]


def test_a_device_without_autocast_has_settings_too():
    assert kernel_settings("meta")["autocast"] is False
