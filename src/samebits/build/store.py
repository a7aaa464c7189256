"""Builds, by way of the cache."""

import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import as_completed, wait
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Semaphore

from ..errors import SamebitsError
from ..formats.manifest import Backend
from ..packages.package import Package
from ..support import threads
from ..support.cache import cache_dir, cached, exclusive, move_into_place, using_cache
from ..support.console import progress
from ..support.files import content_hash
from ..support.platforms import require_linux, require_no_amd_gpu, require_supported_torch
from .compile import compile_variant
from .fit import archs_here, fitting, runs_here
from .recipe import Recipe
from .variant import DigestError, Variant


def default_backend() -> Backend:
    """Returns the backend of this machine, or raises if the kernels cannot run on it."""
    require_linux()
    require_supported_torch()
    require_no_amd_gpu()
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
        built = build_all(package.dependencies, backend, archs)
        dependencies = {p.repo_id: v for p, v in zip(package.dependencies, built, strict=True)}
    ids = [variant.metadata.id for variant in dependencies.values()]
    recipe = Recipe.plan(package, backend, archs, control_flags, ids)
    return replace(carry_out(recipe), dependencies=dependencies)


def build_all(
    packages: Sequence[Package], backend: Backend, archs: Sequence[str] = ()
) -> list[Variant]:
    return side_by_side([partial(build, package, backend, archs) for package in packages])


def side_by_side(
    builds: Sequence[Callable[[], Variant]],
    meanwhile: Callable[[int, Variant], object] = lambda index, variant: None,
    at_first: Callable[[], object] = lambda: None,
) -> list[Variant]:
    """Runs builds in parallel, one for every two cores, since each has a few files.

    `at_first` runs once they have started. `meanwhile` gets each variant that is ready while
    others are still to come.
    """
    require_linux()
    turn = Semaphore(max(1, len(os.sched_getaffinity(0)) // 2))
    running = [threads.start(each, turn) for each in builds]
    try:
        at_first()
        for ended in as_completed(running):
            variant = ended.result()
            if not all(each.done() for each in running):
                meanwhile(running.index(ended), variant)
        return [each.result() for each in running]
    finally:
        wait([each for each in running if not each.cancel()])


def carry_out(recipe: Recipe) -> Variant:
    package, control = recipe.package, " ".join(recipe.control_flags)
    entry = (cache_dir() / "controls" if control else _builds_of(package)) / recipe.id

    def make(work: Path, path: Path) -> None:
        targets = f" for {', '.join(recipe.archs)}" if recipe.archs else ""
        flags = f" with {control}, as a control" if control else ""
        progress(f"Building {package.label} ({recipe.variant}){targets}{flags}")
        log = cache_dir() / "logs" / f"{recipe.id}.log"
        compile_variant(recipe, work, path / "build" / recipe.variant, log)

    return cached(entry, lambda path: Variant.open(path / "build" / recipe.variant), make)


def find_cached(package: Package, backend: Backend) -> Variant | None:
    """Finds a whole build of these sources that runs here. Using it takes no compiler."""
    for variant in filter(None, map(_intact, _candidates(package, backend))):
        if runs_here(variant.archs) or set(archs_here(package)) <= set(variant.archs):
            return variant
    return None


def damage(package: Package, backend: Backend) -> str | None:
    """Says what is wrong with a cached build that would otherwise serve."""
    for path in _candidates(package, backend):
        try:
            Variant.open(path)
        except DigestError as error:
            return f"{path / error.file} is missing or was changed"
        except (SamebitsError, OSError) as error:
            return str(error)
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


def _builds_of(package: Package) -> Path:
    return cache_dir() / "builds" / package.name / package.build_hash[:16]


def _candidates(package: Package, backend: Backend) -> list[Path]:
    with using_cache():
        paths = sorted(_builds_of(package).glob("*/build/*"))
    names = fitting([path.name for path in paths], backend)
    return [path for name in names for path in paths if path.name == name]


def _intact(path: Path) -> Variant | None:
    try:
        return Variant.open(path)
    except (SamebitsError, OSError):
        return None
