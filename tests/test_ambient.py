"""A first load's check depends on no setting of torch's or Python's, and leaves each as it was."""

import warnings
from contextlib import contextmanager
from functools import partial
from unittest import mock

import pytest
import torch
from accelerate import init_empty_weights
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils.checkpoint import checkpoint

import samebits
from samebits.build import default_backend
from samebits.build.importer import open_kernel
from samebits.support.cache import cache_dir
from samebits.verify import verify
from samebits.verify.ambient import in_fresh_thread


@contextmanager
def switched(switch, on, off):
    switch(on)
    try:
        yield
    finally:
        switch(off)


class Doubling(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        return 2 * result if func is torch.Tensor.index_select else result


def refuse(*_, **__):
    raise AssertionError("the check ran the caller's code")


SETTINGS = {
    "bfloat16": partial(switched, torch.set_default_dtype, torch.bfloat16, torch.float32),
    "float64": partial(switched, torch.set_default_dtype, torch.float64, torch.float32),
    "meta": partial(torch.device, "meta"),
    "empty weights": init_empty_weights,
    "inference": torch.inference_mode,
    "autocast": partial(torch.autocast, default_backend()),
    "anomaly": partial(switched, torch.autograd.set_detect_anomaly, True, False),
    "deterministic": partial(switched, torch.use_deterministic_algorithms, True, False),
    "flush": partial(switched, torch.set_flush_denormal, True, False),
    "tf32": partial(switched, torch.set_float32_matmul_precision, "medium", "highest"),
    "one thread": partial(switched, torch.set_num_threads, 1, torch.get_num_threads()),
    "math attention": partial(sdpa_kernel, SDPBackend.MATH),
    "another attention": partial(
        mock.patch, "torch.nn.functional.scaled_dot_product_attention", refuse
    ),
    "warnings as errors": partial(warnings.catch_warnings, action="error"),
    "a function mode": Doubling,
    "a hook on every module": partial(torch.nn.modules.module.register_module_forward_hook, refuse),
    "saved tensor hooks": partial(torch.autograd.graph.saved_tensors_hooks, refuse, refuse),
}


def state():
    generators = [torch.get_rng_state(), *torch.cuda.get_rng_state_all()]
    return (
        [generator.tolist() for generator in generators],
        (torch.get_default_dtype(), torch.get_default_device(), torch.get_num_threads()),
        (torch.is_inference_mode_enabled(), torch.is_grad_enabled(), torch.is_anomaly_enabled()),
        torch.is_autocast_enabled(default_backend()),
        torch.are_deterministic_algorithms_enabled(),
        torch.get_float32_matmul_precision(),
        torch.backends.cuda.flash_sdp_enabled(),
        torch.nn.functional.scaled_dot_product_attention,
        torch.nn.Module.register_parameter,
        dict(torch.nn.modules.module._global_forward_hooks),
        list(warnings.filters),
    )


def fingerprints(record):
    return [
        (case.inputs_fingerprint, {name: each.fingerprint for name, each in case.tensors.items()})
        for case in record.cases
    ]


@contextmanager
def all_of(names):
    if not names:
        yield
        return
    with SETTINGS[names[0]](), all_of(names[1:]):
        yield


@pytest.mark.parametrize("names", [["bfloat16"], [name for name in SETTINGS if name != "bfloat16"]])
@pytest.mark.parametrize("op", ["adaln-norm-modulate", "timestep-sinusoid", "minimax-h3"])
def test_the_check_gives_the_same_fingerprints(registry, op, names):
    op, device = registry.op(op), default_backend()
    check = partial(verify, op, *open_kernel(op.package, device, None), device, quick=True)
    plain = in_fresh_thread(check)
    # torch's own matrix products have other bytes on one thread, though the check still passes.
    with all_of([name for name in names if name != "one thread"]):
        before = state()
        record = in_fresh_thread(check)
        assert state() == before
    assert (record.failures, fingerprints(record)) == ([], fingerprints(plain))


@pytest.mark.parametrize("name", SETTINGS)
def test_a_first_load_passes(unchecked, gather, name):
    with SETTINGS[name]():
        assert samebits.get_kernel("adaln-row-gather", registry=unchecked.root) is gather
    (cached,) = (cache_dir() / "checks").iterdir()
    assert "could not be poisoned" not in cached.read_text()


def test_a_first_load_passes_inside_a_checkpoint(unchecked, gather):
    load = partial(samebits.get_kernel, "adaln-row-gather", registry=unchecked.root)
    assert checkpoint(load, use_reentrant=False) is gather
