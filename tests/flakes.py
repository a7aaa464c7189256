"""Nix with a store of its own and no network, and the stand-in for the official builder."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

STAND_IN = Path(__file__).parent / "data/stand-in-builder"
needs_nix = pytest.mark.skipif(not shutil.which("nix"), reason="needs nix")


def settings(folder):
    """The environment for nix and git."""
    config = ["sandbox = false", "build-users-group =", "substituters ="]
    config += ["flake-registry = /dev/null", "experimental-features = nix-command flakes"]
    config += ["extra-platforms = aarch64-linux x86_64-linux"]
    folders = {f"NIX_{name.upper()}_DIR": str(folder / name) for name in ("store", "state", "log")}
    people = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", "test"), ("EMAIL", "test@localhost"))
    }
    return folders | people | {"XDG_CACHE_HOME": str(folder), "NIX_CONFIG": "\n".join(config)}


def stand_in(folder):
    """Copies the stand-in to a folder, and returns that."""
    shutil.copytree(STAND_IN, folder)
    flake = folder / "flake.nix"
    flake.write_text(flake.read_text().replace("NIXPKGS", str(STAND_IN / "nixpkgs")))
    return folder


def commit_with_builder(root, builder, env):
    """Makes a git repository of a folder, whose flakes then name `builder`."""
    for flake in root.rglob("flake.nix"):
        flake.write_text(re.sub(r'"github:[^"]*"', f'"path:{builder}"', flake.read_text()))
    for command in ("init --quiet", "add --all", "commit --quiet --message=Start"):
        subprocess.run(["git", *command.split()], cwd=root, env=os.environ | env, check=True)
