"""Builds with the official builder, from a commit that has its locks.

The builder marks what it makes from any other tree as dirty, and `kernels` then warns at each load.
"""

import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ..build import Variant, install
from ..build.recipe import capability
from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..packages.package import Package

FLAKE, LOCK = "flake.nix", "flake.lock"
_NIX = ("nix", "--extra-experimental-features", "nix-command flakes")
_CUDA = re.compile(r"-(cu(\d+)(\d))-")


def lock(root: Path, packages: Sequence[Package]) -> bool:
    """Has Nix write each lock that is missing or behind, and commits them. False if none was."""
    _require_committed(root)
    folders = [
        folder for folder in (root, *(p.root for p in packages)) if (folder / FLAKE).exists()
    ]
    for folder in folders:
        _run(folder, *_NIX, "flake", "lock")
    return commit(root, [folder / LOCK for folder in folders], "Lock the flakes")


def commit(root: Path, paths: Sequence[Path], message: str) -> bool:
    """Commits these paths alone. False if they are unchanged."""
    names = [str(path) for path in paths]
    if not (names and _run(root, "git", "status", "--porcelain", "--", *names)):
        return False
    _run(root, "git", "add", "--", *names)
    _run(root, "git", "commit", "--quiet", "--message", message, "--", *names)
    return True


def variants(package: Package, backends: Collection[Backend]) -> list[str]:
    """Picks from the builder's variants the CPU's, and the oldest of each CUDA major.

    That one loads under every later release of its major, but see `lacking_cuda`.
    """
    offered: list[str] = json.loads(_on_flake(package, "eval", "--json", ".#variants"))
    chosen = [name for name in offered if "-cpu-" in name and "cpu" in backends]
    by_major: dict[str, str] = {}
    for name in sorted(offered, reverse=True) if "cuda" in backends else ():
        if found := _CUDA.search(name):
            by_major[found[2]] = name
    return sorted([*chosen, *by_major.values()])


def lacking_cuda(package: Package, names: Iterable[str]) -> str | None:
    """Names the CUDA whose variant must be added to these, for all the package's GPUs to be served.

    CUDA 12 knows Blackwell from 12.8 on. The builder has 12.6, and leaves those GPUs out silently.
    """
    kernels = package.manifest.kernels("cuda")
    blackwell = any(capability(a) >= (10, 0) for k in kernels for a in k.cuda_capabilities)
    minors = [int(found[3]) for found in map(_CUDA.search, names) if found and found[2] == "12"]
    return "cu128" if blackwell and minors and max(minors) < 8 else None


def cuda_of(variant: str) -> str | None:
    """Names a variant's CUDA as torch's builds do, such as "cu126"."""
    found = _CUDA.search(variant)
    return found[1] if found else None


def build(package: Package, variant: str, builds: Path) -> Path:
    if variant not in (offered := json.loads(_on_flake(package, "eval", "--json", ".#variants"))):
        raise SamebitsError(f"the builder has no variant {variant!r}; it has {', '.join(offered)}")
    with tempfile.TemporaryDirectory() as folder:
        result, copy = Path(folder, "result"), Path(folder, variant)
        target = f".#redistributable.{variant}"
        _on_flake(package, "build", "--print-build-logs", "--out-link", str(result), target)
        # Nix's store is read-only, and a plain copy would be too.
        shutil.copytree(result / variant, copy, copy_function=shutil.copyfile)
        for path in (copy, *copy.rglob("*/")):
            path.chmod(0o755)
        return install(Variant.open(copy), builds / package.label)


def _on_flake(package: Package, command: str, *arguments: str) -> str:
    _require_committed(package.root)
    if not _run(package.root, "git", "ls-files", LOCK):
        raise SamebitsError(
            f"{package.root} has no committed {LOCK}; run `samebits release lock {package.name}`"
        )
    return _run(package.root, *_NIX, command, "--no-update-lock-file", *arguments)


def _require_committed(folder: Path) -> None:
    if changed := _run(folder, "git", "status", "--porcelain", "--untracked-files=no"):
        raise SamebitsError(
            f"{changed.splitlines()[0][3:]} has changes; a release is built from a commit, so "
            "commit them first"
        )


def _run(folder: Path, *command: str) -> str:
    """Returns a command's output. What it says on standard error is shown as it comes."""
    if not shutil.which(command[0]):
        raise SamebitsError(f"a release needs {command[0]}; install it")
    done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        raise SamebitsError(f"{command[0]} failed in {folder}; its message is above")
    return done.stdout
