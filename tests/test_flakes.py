"""Every flake evaluates, against a stand-in for the official builder. Nothing is built."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
FLAKES = [ROOT / "flake.nix", *sorted(ROOT.glob("kernels/*/flake.nix"))]
OPS = [manifest.parent.name for manifest in sorted(ROOT.glob("kernels/*/build.toml"))]


@pytest.fixture
def evaluate(tmp_path):
    if not shutil.which("nix"):
        pytest.skip("needs nix")

    def run(flake, attribute):
        """The names of the derivations in an attribute set."""
        command = ["nix", "--extra-experimental-features", "nix-command flakes", "eval", "--json"]
        command += ["--offline", "--store", tmp_path / "store", "--no-write-lock-file"]
        command += ["--option", "flake-registry", "/dev/null", "--override-input", "kernel-builder"]
        command += [f"path:{ROOT}/tests/data/stand-in-builder", f"path:{flake}#{attribute}"]
        command += ["--apply", "builtins.mapAttrs (_: made: builtins.seq made.drvPath made.name)"]
        env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def test_every_package_has_a_flake_and_all_pin_one_release_of_the_builder():
    assert [flake.parent.name for flake in FLAKES[1:]] == OPS
    flakes = [*FLAKES, ROOT / "src/samebits/scaffold/template/flake.nix.in"]
    (url,) = {re.search(r'kernel-builder\.url = "(.*)"', flake.read_text())[1] for flake in flakes}
    assert re.fullmatch(r"github:huggingface/kernels/v\d+\.\d+\.\d+", url)


@pytest.mark.parametrize("op", OPS)
def test_a_packages_flake_stands_alone(evaluate, op):
    assert evaluate(ROOT / "kernels" / op, "packages.x86_64-linux")["default"] == f"{op}-bundle"


@pytest.mark.parametrize("system", ["x86_64-linux", "aarch64-linux"])
def test_the_root_flake_has_every_package_and_a_shell(evaluate, tmp_path, system):
    copy = tmp_path / "copy"  # Nix would take in .venv too.
    shutil.copytree(ROOT / "kernels", copy / "kernels")
    shutil.copytree(ROOT / "torch-ext", copy / "torch-ext")
    for name in ("flake.nix", "build.toml"):
        shutil.copy(ROOT / name, copy)
    assert evaluate(copy, f"packages.{system}") == {
        op: f"{op}-bundle" for op in (*OPS, "minimax-h3")
    }
    assert evaluate(copy, f"devShells.{system}")["default"].endswith("-shell")
