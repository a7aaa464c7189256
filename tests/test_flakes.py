"""Every flake hands the builder real files. A stand-in, which drops links too, takes its place."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from flakes import commit_with_builder, needs_nix, settings, stand_in

from samebits.packages.locate import manifests
from samebits.packages.package import Package

ROOT = Path(__file__).parents[1]
PACKAGES = [Package(manifest.parent) for manifest in manifests(ROOT)]


@pytest.fixture
def copy(tmp_path):
    root, ignored = tmp_path / "copy", shutil.ignore_patterns("flake.lock", "__pycache__")
    for name in ("kernels", "models", "src", "torch-ext"):
        shutil.copytree(ROOT / name, root / name, symlinks=True, ignore=ignored)
    for name in ("flake.nix", "build.toml"):
        shutil.copy(ROOT / name, root)
    return root


@pytest.fixture
def nix(tmp_path):
    """Runs a command in a package of the registry at `root`. Returns its JSON, or its error."""
    env = os.environ | settings(tmp_path)

    def run(root, package, command, *arguments):
        if not (root / ".git").exists():
            commit_with_builder(root, stand_in(tmp_path / "builder"), env)
        options = {"cwd": root / package, "env": env, "capture_output": True, "text": True}
        for step in ("nix flake lock", "git add --all", "git commit --allow-empty --message=Lock"):
            subprocess.run(step.split(), **options, check=True)
        done = subprocess.run(["nix", command, "--json", *arguments], **options)
        return done.stderr if done.returncode else json.loads(done.stdout)

    return run


def assert_has_real_sources(built, package):
    source = Path(built["outputs"]["out"])
    assert [path for path in source.rglob("*") if path.is_symlink()] == []
    for name in ("build.toml", *package.listed, *package.python_files):
        assert (source / name).read_bytes() == (package.root / name).read_bytes()


def test_every_package_has_a_flake_and_all_pin_one_release_of_the_builder():
    flakes = [package.root / "flake.nix" for package in PACKAGES]
    flakes.append(ROOT / "src/samebits/scaffold/template/all/flake.nix.in")
    (url,) = {re.search(r'kernel-builder\.url = "(.*)"', flake.read_text())[1] for flake in flakes}
    assert re.fullmatch(r"github:huggingface/kernels/v\d+\.\d+\.\d+", url)


@needs_nix
@pytest.mark.slow
def test_each_packages_own_flake_hands_over_real_files(copy, nix):
    for package in (each for each in PACKAGES if each.root != ROOT):
        (built,) = nix(copy, package.root.relative_to(ROOT), "build", "--no-link")
        assert_has_real_sources(built, package)


@needs_nix
def test_the_root_flake_hands_over_real_files_of_every_package(copy, nix):
    built = nix(copy, ".", "build", "--no-link", *(f".#{each.name}" for each in PACKAGES))
    by_name = {Path(each["outputs"]["out"]).name[33:]: each for each in built}
    for package in PACKAGES:
        assert_has_real_sources(by_name[f"{package.name}-bundle"], package)


@needs_nix
def test_a_new_ops_flake_hands_over_real_files(tmp_path, monkeypatch, cli, nix):
    (root := tmp_path / "own").mkdir()
    monkeypatch.chdir(root)
    cli("new", "my-op")
    assert (root / "kernels/my-op/csrc/vendor/core/scalar.h").is_symlink()
    (built,) = nix(root, "kernels/my-op", "build", "--no-link")
    assert_has_real_sources(built, Package(root / "kernels/my-op"))


@needs_nix
@pytest.mark.parametrize("system", ["x86_64-linux", "aarch64-linux"])
def test_the_root_flake_has_every_package_and_a_shell(copy, nix, system):
    found = nix(copy, ".", "eval", f".#packages.{system}", "--apply", "builtins.attrNames")
    assert found == sorted(package.name for package in PACKAGES)
    assert nix(copy, ".", "eval", f".#devShells.{system}.default.name").endswith("-shell")


@needs_nix
@pytest.mark.parametrize(
    ("given", "message"),
    [("path", "csrc/vendor/core/scalar.h dangles"), ("copy.outPath", "not as a string")],
)
def test_the_stand_in_refuses_links_and_a_string(copy, nix, edit, given, message):
    edit(
        copy / "kernels/_shared/outputs.nix", "/. + unsafeDiscardStringContext copy.outPath", given
    )
    assert message in nix(copy, ".", "build", "--no-link", ".#rotary")
