"""Finds the compilers, and says what to install when they are missing or do not fit torch."""

import importlib.util
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from ..errors import SamebitsError
from ..support.forks import cached_property

Release = tuple[int, int]


@dataclass(frozen=True)
class Cxx:
    command: list[str]
    version: str


@dataclass(frozen=True)
class Nvcc:
    path: Path
    version: str
    release: Release

    @cached_property
    def _targets(self) -> list[str]:
        return _output([str(self.path), "--list-gpu-code"]).split()

    def can_target(self, arch: str) -> bool:
        number = "".join(filter(str.isdigit, arch))
        return f"sm_{number}" in self._targets

    def runtime_library(self) -> Path:
        """Finds libcudart by asking nvcc for its toolkit, since `path` may be a wrapper."""
        plan = _output([str(self.path), "--dryrun", "-x", "cu", "-c", os.devnull])
        name = f"libcudart.so.{self.release[0]}"
        tops = [Path(top.strip()) for top in re.findall(r"^#\$ TOP=(.*)$", plan, re.MULTILINE)]
        for top in (*tops, self.path.parents[1]):
            for pattern in ("lib64", "lib", "targets/*/lib", "lib/*-linux-gnu"):
                for library in top.glob(f"{pattern}/{name}"):
                    return library
        raise SamebitsError(f"{self.path} has no {name} beside it; {_cure(self.release)}")


def parse_release(text: str) -> Release:
    version = Version(text)
    return version.major, version.minor


def loader_accepts(built_with: Release, torch_cuda: Release) -> bool:
    return built_with[0] == torch_cuda[0] and built_with <= torch_cuda


def find_cxx() -> Cxx:
    chosen = os.environ.get("CXX", "").strip()
    try:
        commands = [shlex.split(chosen)] if chosen else [["g++"], ["c++"], ["clang++"]]
    except ValueError as error:
        raise SamebitsError(f"CXX is {chosen!r}, which is not a command: {error}") from None
    for command in commands:
        if (path := shutil.which(command[0])) and (version := _output([path, "--version"])):
            return Cxx([path, *command[1:]], version.splitlines()[0])
    missing = f"CXX is {chosen!r}, which does not run" if chosen else "found no C++ compiler"
    raise SamebitsError(f"{missing}; install g++ (`apt install g++`), or set CXX to a compiler")


def find_nvcc(torch_cuda: str | None) -> Nvcc:
    """Finds the first nvcc whose builds this torch can load; any, under a CPU-only torch."""
    wanted = parse_release(torch_cuda) if torch_cuda else None
    unfit = None
    for path in _nvcc_candidates():
        found = re.search(r"release (\d+\.\d+), V([\d.]+)", _output([str(path), "--version"]))
        if found:
            nvcc = Nvcc(path, found[2], parse_release(found[1]))
            if wanted is None or loader_accepts(nvcc.release, wanted):
                return nvcc
            unfit = unfit or f"{path} is CUDA {found[1]}, but torch is built for CUDA {torch_cuda}"
    raise SamebitsError(f"{unfit or 'found no nvcc'}; {_cure(wanted or (13, 0))}")


def _cure(release: Release) -> str:
    name = f"{release[0]}.{release[1]}"
    toolkit = f"install the CUDA {name} toolkit and set CUDA_HOME to it"
    if release[0] < 13:  # NVIDIA's wheels have the compiler from CUDA 13 on.
        return toolkit
    import torch

    # With torch named, pip takes the release of the toolkit that this torch needs.
    installed = f"torch=={Version(torch.__version__).public}"
    wheels = f"cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]=={name}.*"
    return f"run `pip install '{wheels}' '{installed}'`, or {toolkit}"


def _nvcc_candidates() -> Iterator[Path]:
    """Yields the places to look for nvcc. CUDA_HOME, when set, is the only one."""
    if home := os.environ.get("CUDA_HOME"):
        yield Path(home).resolve() / "bin/nvcc"
        return
    if on_path := shutil.which("nvcc"):
        yield Path(on_path).resolve()
    wheels = importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from sorted(Path(folder).glob("cu*/bin/nvcc"))
    yield Path("/usr/local/cuda/bin/nvcc")


def _output(command: list[str]) -> str:
    """Returns what a program prints, or nothing if it cannot run."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=True)
    except (OSError, subprocess.CalledProcessError):
        return ""
    return done.stdout + done.stderr
