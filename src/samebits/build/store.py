"""The cache of builds. An entry is named by its content, made once, and appears whole."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from ..console import progress
from ..errors import SamebitsError
from ..files import cache_dir, content_hash
from ..manifest import Backend
from ..package import Package
from .compile import compile_variant
from .recipe import Recipe, capability, variant_name
from .toolchain import Release, parse_release
from .variant import Variant


def default_backend() -> Backend:
    import torch

    return "cuda" if torch.version.cuda and torch.cuda.is_available() else "cpu"


def build(
    package: Package,
    backend: Backend,
    archs: Sequence[str] = (),
    *,
    control_flags: Sequence[str] = (),
) -> Variant:
    """`control_flags` for nvcc make a build that is meant to be wrong. It is cached apart."""
    recipe = Recipe.plan(package, backend, archs, control_flags)
    entry = (cache_dir() / "controls" if control_flags else _entries(package)) / recipe.id
    path = entry / "build" / recipe.variant
    if variant := _intact(path):
        return variant
    with _exclusive(recipe.id, cache_dir() / "work" / recipe.id) as work:
        if variant := _intact(path):
            return variant
        targets = f" for {', '.join(recipe.archs)}" if recipe.archs else ""
        flags = f" with {' '.join(control_flags)}, as a control" if control_flags else ""
        progress(f"Building {package.name} ({recipe.variant}){targets}{flags}")
        log = cache_dir() / "logs" / f"{recipe.id}.log"
        compile_variant(recipe, work / "source", work / "entry/build" / recipe.variant, log)
        _move_into_place(work / "entry", entry, work)
    return Variant.open(path)


def find_cached(package: Package, backend: Backend) -> Variant | None:
    """Any build of these sources that runs here. Using it takes no compiler."""
    import torch

    names, gpus = [variant_name(package, None)], []
    if backend == "cuda":
        major, minor = parse_release(torch.version.cuda or "0.0")
        names = [variant_name(package, (major, older)) for older in range(minor, -1, -1)]
        gpus = [torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())]
    for name in names:
        for path in sorted(_entries(package).glob(f"*/build/{name}")):
            variant = _intact(path)
            if variant and all(runs_on(variant.provenance.archs, gpu) for gpu in gpus):
                return variant
    return None


def runs_on(archs: Sequence[str], gpu: Release) -> bool:
    def covers(arch: str) -> bool:
        built = capability(arch)
        if "a" in arch:
            return built == gpu
        return built <= gpu and (built[0] == gpu[0] or arch.endswith("+PTX"))

    return any(map(covers, archs))


def install(variant: Variant, repo: Path) -> Path:
    """Copies a variant to REPO/build/VARIANT, in place of the one of that name."""
    path = repo.resolve() / "build" / variant.path.name
    with _exclusive(content_hash(str(repo.resolve())), repo / ".staging") as work:
        present = _intact(path)
        if not present or present.digest != variant.digest:
            shutil.copytree(
                variant.path, work / "new", ignore=shutil.ignore_patterns("__pycache__")
            )
            _move_into_place(work / "new", path, work)
    return path


def _entries(package: Package) -> Path:
    return cache_dir() / "builds" / package.name / package.source_hash[:16]


def _intact(path: Path) -> Variant | None:
    try:
        return Variant.open(path)
    except (SamebitsError, FileNotFoundError):
        return None


@contextmanager
def _exclusive(name: str, scratch: Path) -> Iterator[Path]:
    """Takes the lock `name`, and gives a new folder in `scratch`, which is removed afterwards.

    The compilers of a killed build can outlive it and its lock, so no folder is used twice.
    """
    locks = cache_dir() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    with FileLock(locks / f"{name}.lock"):
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            yield Path(tempfile.mkdtemp(dir=scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _move_into_place(new: Path, path: Path, work: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.rename(work / "replaced")
    new.rename(path)
