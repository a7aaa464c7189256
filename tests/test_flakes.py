"""Every flake evaluates, against a stand-in for the official builder. Nothing is built."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from flakes import STAND_IN, commit_with_builder, needs_nix, settings

ROOT = Path(__file__).parents[1]
FLAKES = [ROOT / "flake.nix", *sorted(ROOT.glob("kernels/*/flake.nix"))]
OPS = [manifest.parent.name for manifest in sorted(ROOT.glob("kernels/*/build.toml"))]
NAMES = "builtins.mapAttrs (_: made: builtins.seq made.drvPath made.name)"


@pytest.fixture
def copy(tmp_path):
    root = tmp_path / "copy"
    for name in ("kernels", "torch-ext"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("flake.lock"))
    for name in ("flake.nix", "build.toml"):
        shutil.copy(ROOT / name, root)
    return root


@pytest.fixture
def evaluate(copy, tmp_path):
    env = os.environ | settings(tmp_path)

    def run(folder, attribute, function=NAMES):
        if not (copy / ".git").exists():
            commit_with_builder(copy, STAND_IN, env)
        for step in ("nix flake lock", "git add --all", "git commit --allow-empty --message=Lock"):
            subprocess.run(step.split(), cwd=folder, env=env, capture_output=True, check=True)
        command = ["nix", "eval", "--json", f".#{attribute}"]
        done = subprocess.run(
            [*command, "--apply", function], cwd=folder, env=env, capture_output=True, text=True
        )
        return done.stderr if done.returncode else json.loads(done.stdout)

    return run


def test_every_package_has_a_flake_and_all_pin_one_release_of_the_builder():
    assert [flake.parent.name for flake in FLAKES[1:]] == OPS
    flakes = [*FLAKES, ROOT / "src/samebits/scaffold/template/all/flake.nix.in"]
    (url,) = {re.search(r'kernel-builder\.url = "(.*)"', flake.read_text())[1] for flake in flakes}
    assert re.fullmatch(r"github:huggingface/kernels/v\d+\.\d+\.\d+", url)


@needs_nix
@pytest.mark.slow
def test_a_packages_flake_stands_alone(copy, evaluate):
    for op in OPS:
        bundles = evaluate(
            copy / "kernels" / op, "packages", f"all: {NAMES} {{ one = all.x86_64-linux.default; }}"
        )
        assert bundles == {"one": f"{op}-bundle"}


@needs_nix
@pytest.mark.parametrize("system", ["x86_64-linux", "aarch64-linux"])
def test_the_root_flake_has_every_package_and_a_shell(copy, evaluate, system):
    assert evaluate(copy, f"packages.{system}") == {
        op: f"{op}-bundle" for op in (*OPS, "minimax-h3")
    }
    assert evaluate(copy, f"devShells.{system}")["default"].endswith("-shell")


@needs_nix
def test_the_stand_in_refuses_a_string_for_a_path(copy, evaluate, edit):
    edit(copy / "flake.nix", "outputsOf ./.;", "outputsOf (builtins.path { path = ./.; });")
    assert "as a path, not as a string" in evaluate(copy, "packages.x86_64-linux")
