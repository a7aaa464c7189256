"""Other systems, other builds of torch and bad settings get a clear error."""

import subprocess
import sys

import pytest
import torch

import samebits
from samebits.build import default_backend
from samebits.build.toolchain import find_nvcc

# The libraries have each made their own choice for Linux, before samebits is imported.
ON_WINDOWS = """
import concurrent.futures.thread, multiprocessing.connection, multiprocessing.spawn, os, sys
import filelock, ninja, platformdirs, pydantic, rich.progress, typer, yaml
for name in ("fork", "register_at_fork", "sched_getaffinity"):
    delattr(os, name)
sys.modules["fcntl"] = sys.modules["resource"] = None
sys.platform = "win32"
import samebits, samebits.cli

try:
    samebits.get_kernel("swiglu")
except samebits.SamebitsError as error:
    print(error, file=sys.stderr)
for command in ("list", "new my-op", "build --backend cpu"):
    try:
        samebits.cli.main(command.split())
    except SystemExit as stopped:
        print(stopped.code)
"""


def test_on_windows_it_imports_and_lists_and_refuses_the_rest_in_words(tmp_path):
    command = [sys.executable, "-c", ON_WINDOWS]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stderr.count("runs on Linux only, and this is win32; use WSL") == 3, done.stderr
    assert ("swiglu" in done.stdout, done.stdout.split()[-3:]) == (True, ["0", "1", "1"])
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def rocm(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "7.1")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)


def test_under_rocm_no_kernel_is_loaded_and_no_model_patched(rocm, registry):
    with pytest.raises(samebits.SamebitsError, match="no kernels for AMD GPUs"):
        samebits.get_kernel("swiglu", verify=False)
    from diffusers import FluxTransformer2DModel

    with torch.device("meta"):
        model = FluxTransformer2DModel(num_layers=1, num_single_layers=1)
    with pytest.raises(samebits.SamebitsError, match="no kernels for AMD GPUs"):
        samebits.patch(model)


def test_under_rocm_with_the_gpus_hidden_the_cpu_is_used(rocm, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert default_backend() == "cpu"


def test_an_old_torch_is_named_and_a_vendors_build_of_a_new_one_passes(monkeypatch):
    expected = default_backend()
    monkeypatch.setattr(torch, "__version__", "2.10.0a0+b558c98")
    assert default_backend() == expected
    monkeypatch.setattr(torch, "__version__", "2.9.1+cu128")
    with pytest.raises(samebits.SamebitsError, match=r"torch 2\.10 or later, and this is 2\.9\.1"):
        samebits.get_kernel("swiglu")


def test_the_command_that_installs_nvcc_holds_torch_in_place(monkeypatch, tmp_path):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setattr(torch, "__version__", "2.11.0+cu130")
    with pytest.raises(samebits.SamebitsError, match=r"==13\.0\.\*' 'torch==2\.11\.0'`"):
        find_nvcc("13.0")


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("CXX", 'g++ "-O2', "which is not a command: No closing quotation"),
        ("CXX", '""', "which does not run"),
        ("SAMEBITS_CACHE", "~no-such-user/cache", "which names no folder"),
    ],
)
def test_a_malformed_variable_is_named(monkeypatch, tmp_path, name, value, message):
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path))
    monkeypatch.setenv(name, value)
    with pytest.raises(samebits.SamebitsError, match=f"{name} is .*, {message}"):
        samebits.get_kernel("swiglu")
