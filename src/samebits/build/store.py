"""The cache of builds. An entry is named by its content, made once, and appears whole."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..packages.package import Package
from ..support.cache import cache_dir, cached, exclusive, move_into_place
from ..support.console import progress
from ..support.files import content_hash
from .compile import compile_variant
from .fit import fitting, runs_here
from .recipe import Recipe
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
    dependencies: Mapping[str, Variant] | None = None,
) -> Variant:
    """Builds what the package needs too, unless `dependencies` has those variants by repo id.

    `control_flags` for nvcc make a build that is meant to be wrong. It is cached apart.
    """
    if dependencies is None:
        dependencies = {p.repo_id: build(p, backend, archs) for p in package.dependencies}
    ids = [variant.metadata.id for variant in dependencies.values()]
    recipe = Recipe.plan(package, backend, archs, control_flags, ids)
    entry = (cache_dir() / "controls" if control_flags else _entries(package)) / recipe.id

    def make(work: Path, path: Path) -> None:
        targets = f" for {', '.join(recipe.archs)}" if recipe.archs else ""
        flags = f" with {' '.join(control_flags)}, as a control" if control_flags else ""
        progress(f"Building {package.name} ({recipe.variant}){targets}{flags}")
        log = cache_dir() / "logs" / f"{recipe.id}.log"
        compile_variant(recipe, work, path / "build" / recipe.variant, log)

    variant = cached(entry, lambda path: Variant.open(path / "build" / recipe.variant), make)
    return replace(variant, dependencies=dependencies)


def find_cached(package: Package, backend: Backend) -> Variant | None:
    """Any build of these sources that runs here. Using it takes no compiler."""
    paths = sorted(_entries(package).glob("*/build/*"))
    for name in fitting([path.name for path in paths], backend):
        for variant in (_intact(path) for path in paths if path.name == name):
            if variant and runs_here(variant.archs):
                return variant
    return None


def install(variant: Variant, repo: Path) -> Path:
    """Copies a variant to REPO/build/VARIANT, in place of the one of that name."""
    path = repo.resolve() / "build" / variant.path.name
    with exclusive(content_hash(str(repo.resolve())), repo / ".staging") as work:
        present = _intact(path)
        if not present or (present.digest, present.metadata) != (variant.digest, variant.metadata):
            shutil.copytree(
                variant.path, work / "new", ignore=shutil.ignore_patterns("__pycache__")
            )
            move_into_place(work / "new", path, work)
    return path


def _entries(package: Package) -> Path:
    return cache_dir() / "builds" / package.name / package.source_hash[:16]


def _intact(path: Path) -> Variant | None:
    try:
        return Variant.open(path)
    except (SamebitsError, FileNotFoundError):
        return None
