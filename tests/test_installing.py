"""pip never replaces the installed torch. Empty wheels with the real ones' pins stand in."""

import json
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
ABOUT_TORCH = ("torch", "cuda-toolkit", "nvidia-")
RUNTIMES = {"12.8.1": "nvidia-cuda-runtime-cu12", "13.0.2": "nvidia-cuda-runtime"}
RUNTIMES |= {"13.2.2": "nvidia-cuda-runtime"}
TORCHES = {
    "2.9.1": ["nvidia-cuda-runtime-cu12==12.8.1"],
    "2.10.0a0+vendor": [],
    "2.10.0+cu130": ["nvidia-cuda-runtime==13.0.2"],
    "2.11.0+cu128": ["cuda-toolkit[cudart]==12.8.1"],
    "2.11.0+cu130": ["cuda-toolkit[cudart]==13.0.2"],
    "2.13.0": ["cuda-toolkit[cudart]==13.2.2"],
}


def write_wheel(folder, name, version, needs=(), **extras):
    stem = f"{name.replace('-', '_')}-{version}"
    lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Dist: {each}" for each in needs]
    for extra, more in extras.items():
        lines.append(f"Provides-Extra: {extra}")
        lines += [f"Requires-Dist: {each}; extra == '{extra}'" for each in more]
    with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{stem}.dist-info/METADATA", "\n".join(lines))
        wheel.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr(f"{stem}.dist-info/RECORD", "")


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    for version, needs in TORCHES.items():
        write_wheel(folder, "torch", version, needs)
    for version, runtime in RUNTIMES.items():
        nvcc = runtime.replace("runtime", "nvcc")
        write_wheel(folder, runtime, version)
        write_wheel(folder, nvcc, version, [runtime])
        parts = {"cudart": [f"{runtime}=={version}"], "nvcc": [f"{nvcc}=={version}"]}
        write_wheel(folder, "cuda-toolkit", version, **parts, cccl=[], crt=[], nvvm=[])
    needs = [n for n in PROJECT["dependencies"] if Requirement(n).name.startswith(ABOUT_TORCH)]
    write_wheel(folder, "samebits", "1", needs, nvcc=PROJECT["optional-dependencies"]["nvcc"])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("torch", TORCHES)
def test_the_nvcc_extra_changes_nothing_that_is_installed(wheels, tmp_path, torch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)

    def install(wanted):
        pip = [sys.executable, "-m", "pip", "--isolated", "--python", tmp_path / "bin/python"]
        options = ["--quiet", "--no-index", "--find-links", wheels, "--report", "-"]
        done = subprocess.run([*pip, "install", *options, wanted], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        added = (each["metadata"] for each in json.loads(done.stdout)["install"])
        return {each["name"]: each["version"] for each in added}

    before, added = install(f"torch=={torch}"), install("samebits[nvcc]")
    assert before.keys() & added.keys() == set()
    if torch == "2.11.0+cu130":
        assert added["nvidia-cuda-nvcc"] == "13.0.2"
