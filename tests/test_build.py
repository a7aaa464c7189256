import functools
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import time
from pathlib import Path

import kernels
import pytest
import torch
from kernels import _rust

from samebits import SamebitsError, get_kernel
from samebits.build import build, find_cached
from samebits.build.fit import archs_here, runs_on
from samebits.build.recipe import Recipe
from samebits.build.toolchain import find_nvcc
from samebits.packages.package import Package
from samebits.support.cache import cache_dir

BUILD = [sys.executable, "-m", "samebits", "build", "--backend", "cpu"]


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def cold(tmp_path, monkeypatch):
    """An empty cache, and a compiler that logs its calls."""
    log = tmp_path / "calls"
    log.touch()
    monkeypatch.setenv("SAMEBITS_CACHE", str(tmp_path / "the cache"))
    monkeypatch.setenv("CCACHE_DISABLE", "1")
    monkeypatch.setenv("CXX", str(script(tmp_path / "cxx", f'echo "$@" >> {log}; exec g++ "$@"')))
    return log


@pytest.fixture(scope="module")
def built_in(package, tmp_path_factory):
    """Compiles the op in a place with its own cache and path to torch, as a checkout has."""
    here = Path(torch.__file__).parent

    @functools.cache
    def compile_in(relative, backend):
        place = tmp_path_factory.mktemp(backend) / relative
        shutil.copytree(package.root, place / "op")
        shutil.copytree(here / "include/torch", place / "torch/include/torch")
        for other in (*(here / "include").iterdir(), here / "lib"):
            if other.name != "torch":
                (place / "torch" / other.relative_to(here)).symlink_to(other)
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(torch, "__file__", str(place / "torch/__init__.py"))
            monkeypatch.setenv("SAMEBITS_CACHE", str(place / "cache"))
            monkeypatch.setenv("CCACHE_DISABLE", "1")
            return build(Package(place / "op"), backend)

    return compile_in


def test_the_official_parser_accepts_every_build_toml(registry):
    for op in registry.select(None):
        needed = _rust.Build.open(op.package.root).all_kernel_depends(_rust.Backend.CPU)
        assert {d.repo_id for d in needed} == {other.repo_id for other in op.package.dependencies}


def test_stock_get_kernel_loads_a_build(checkout, cli, tmp_path, monkeypatch, hub_requests):
    variant = Path(cli("build", "--backend", "cpu", "--out", tmp_path / "out").out.strip())
    assert variant.parent == tmp_path / "out/adaln-row-gather/build"
    assert [path.name for path in variant.parents[1].iterdir()] == ["build"]
    digest = json.loads((variant / "metadata.json").read_text())["digest"]
    assert digest["files"] == _rust.Digest.hash_variant(_rust.DigestAlgorithm.SHA256, variant).files

    monkeypatch.setenv("LOCAL_KERNELS", f"samebits/adaln-row-gather={variant.parents[1]}")
    ask = {"version": 1, "trust_remote_code": True, "backend": "cpu"}
    op = kernels.get_kernel("samebits/adaln-row-gather", **ask)
    assert op.row_gather(torch.eye(2), torch.tensor([1])).tolist() == [[0, 1]]
    assert hub_requests == []
    assert not any(re.search("(from|import) samebits", p.read_text()) for p in variant.glob("*.py"))

    (variant / "layers.py").write_text("")
    with pytest.raises(RuntimeError, match="do not match the digest"):
        kernels.get_kernel("samebits/adaln-row-gather", **ask)
    cli("build", "--backend", "cpu", "--out", tmp_path / "out")
    assert "AdaLNRowGather" in (variant / "layers.py").read_text()


def machine_code(library):
    """The SM numbers of the ELF images in a library's fat binaries."""
    data, found = library.read_bytes(), set()
    for header in re.finditer(re.escape(struct.pack("<IHH", 0xBA55ED50, 1, 16)), data):
        at = header.start() + 16
        end = at + struct.unpack_from("<Q", data, at - 8)[0]
        while at < end:
            kind, _, header_size, size = struct.unpack_from("<HHIQ", data, at)
            found.add(("elf" if kind == 2 else "ptx", struct.unpack_from("<I", data, at + 28)[0]))
            at += header_size + size
    return found


@pytest.mark.nvcc
@pytest.mark.slow
def test_a_cuda_build_has_machine_code_for_each_architecture(built_in):
    variant = built_in("a", "cuda")
    assert re.fullmatch(r"torch-stable-abi210-cu\d+-\w+-linux", variant.path.name)
    backend = _rust.Metadata.read_from_file(variant.path / "metadata.json").backend
    assert backend.archs == ["8.0", "8.9", "9.0", "10.0", "12.0+PTX"]
    expected = {("elf", sm) for sm in (80, 89, 90, 100, 120)} | {("ptx", 120)}
    assert machine_code(next(variant.path.glob("*.so"))) == expected


@pytest.mark.nvcc
def test_arch_narrows_a_build_and_changes_its_id(package):
    narrow = Recipe.plan(package, "cuda", ["9.0"])
    targets = [flag for flag in narrow.flags["csrc/gather_cuda.cu"] if "gencode" in flag]
    assert targets == ["-gencode=arch=compute_90,code=sm_90"]
    assert narrow.id != Recipe.plan(package, "cuda").id
    with pytest.raises(SamebitsError, match=r"no architecture 'sm_90'; choose from 8\.0, 8\.9"):
        Recipe.plan(package, "cuda", ["sm_90"])


@pytest.mark.parametrize(
    ("arch", "gpu", "runs"),
    [
        ("8.0", (8, 6), True),
        ("8.9", (8, 6), False),
        ("8.0", (9, 0), False),
        ("10.0a", (10, 3), False),
        ("12.0+PTX", (13, 0), True),
    ],
)
def test_a_cached_build_is_matched_to_the_gpu(arch, gpu, runs):
    assert runs_on([arch], gpu) == runs


@pytest.mark.parametrize(
    ("op", "gpus", "archs"),
    [
        ("swiglu", [(9, 0)], ["9.0"]),
        ("swiglu", [(8, 6), (12, 1), (6, 1)], ["8.0", "12.0+PTX"]),
        ("temporal-attention", [(8, 9), (9, 0)], ["8.9", "9.0a"]),
    ],
)
def test_a_load_builds_for_the_gpus_that_are_present(registry, monkeypatch, op, gpus, archs):
    monkeypatch.setattr("samebits.build.fit.gpus", lambda: gpus)
    assert archs_here(registry.op(op).package) == archs


def test_an_unsupported_gpu_is_refused_before_any_compiler_runs(cold, monkeypatch):
    monkeypatch.setattr("samebits.build.fit.gpus", lambda: [(7, 5)])
    monkeypatch.setattr("samebits.loading.default_backend", lambda: "cuda")
    with pytest.raises(SamebitsError, match=r"does not support this GPU, whose .* is 7\.5"):
        get_kernel("minimax-h3")
    assert cold.read_text() == ""


@pytest.mark.slow
def test_eight_processes_make_one_build(checkout, cold):
    processes = [subprocess.Popen(BUILD, stdout=subprocess.PIPE, text=True) for _ in range(8)]
    printed = {process.communicate(timeout=300)[0] for process in processes}
    assert [process.returncode for process in processes] == [0] * 8
    assert len(printed) == 1
    assert cold.read_text().count("gather_cpu.cpp") == 1


def test_a_killed_build_leaves_nothing_that_loads(checkout, cold, tmp_path):
    process = subprocess.Popen(BUILD)
    deadline = time.monotonic() + 120
    while "gather_cpu.cpp" not in cold.read_text():
        assert process.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.02)
    process.send_signal(signal.SIGKILL)  # Its compilers live on, into the next build.
    process.wait()

    cache = Path(os.environ["SAMEBITS_CACHE"])
    assert list(cache.rglob("metadata.json")) == []
    assert find_cached(Package(checkout.op), "cpu") is None
    variant = build(Package(checkout.op), "cpu")
    assert list(cache.rglob("metadata.json")) == [variant.path / "metadata.json"]


def test_a_compiler_error_is_two_lines_and_a_log(checkout, cli, edit):
    edit(checkout.op / "csrc/gather.h", "#pragma once", '#include "unlisted.h"')
    (checkout.op / "csrc/unlisted.h").touch()
    result = cli("build", "--backend", "cpu")
    _, cause, pointer = result.err.splitlines()
    assert result.code == 1
    assert "unlisted.h: No such file" in cause
    assert "unlisted.h" in Path(pointer.removeprefix("The whole output is in ")).read_text()


def test_a_missing_compiler_says_what_to_install(checkout, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    assert re.search(r"no nvcc.*install the CUDA", cli("build", "--backend", "cuda").err)
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "found no C++ compiler; install g++" in cli("build", "--backend", "cpu").err


@pytest.mark.parametrize(
    ("nvcc", "torch_cuda", "cure"),
    [
        ("12.8", "13.0", "pip install 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.*'"),
        ("13.2", "13.0", "==13.0.*"),
        ("13.0", "12.8", "install the CUDA 12.8 toolkit"),
        ("12.8", "12.9", None),
        ("13.0", None, None),
    ],
)
def test_nvcc_must_fit_torch(tmp_path, monkeypatch, nvcc, torch_cuda, cure):
    script(tmp_path / "bin/nvcc", f"echo 'Cuda compilation tools, release {nvcc}, V{nvcc}.1'")
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    if cure is None:
        assert find_nvcc(torch_cuda).version == f"{nvcc}.1"
    else:
        mismatch = f"is CUDA {nvcc}, but torch is built for CUDA {torch_cuda}"
        with pytest.raises(SamebitsError, match=f"{mismatch}.*{re.escape(cure)}"):
            find_nvcc(torch_cuda)


@pytest.mark.nvcc
@pytest.mark.slow
def test_a_control_is_built_with_its_flags_and_never_found_as_the_op(registry):
    package = registry.op("timestep-sinusoid").package
    control = build(package, "cuda", ["9.0"], control_flags=["--use_fast_math"])
    assert control.provenance.flags["csrc/sinusoid_cuda.cu"][-1] == "--use_fast_math"
    assert not control.path.is_relative_to(cache_dir() / "builds")


@pytest.mark.parametrize("backend", ["cpu", pytest.param("cuda", marks=pytest.mark.nvcc)])
@pytest.mark.slow
def test_two_checkouts_give_the_same_bytes(built_in, backend):
    variants = [built_in(place, backend) for place in ("a", "a much longer/path")]
    built = [
        {path.relative_to(v.path): path.read_bytes() for path in v.path.rglob("*.*")}
        for v in variants
    ]
    assert any(path.suffix == ".so" for path in built[0])
    assert built[0] == built[1]
