"""The shared files that each package links to, since a builder sees nothing outside a package.

A package may hold real copies instead. `sync` keeps those equal to their originals.
"""

import os
from collections.abc import Iterator
from pathlib import Path

from ..errors import SamebitsError
from ..support.files import files_in, read_source, write_atomic
from .locate import packages_of
from .package import MODELS, OPS, Package
from .registry import Registry

SHARED, SHARED_BY_MODELS = f"{OPS}/_shared", f"{MODELS}/_shared"
VENDOR = "csrc/vendor/"
FAMILY, BLOCKS = "family", "blocks"


def outdated_files(registry: Registry) -> Iterator[tuple[Path, Path]]:
    """Yields each original whose link or copy is missing or differs, and that place."""
    for package in packages_of(registry):
        yield from _outdated(_shared_files(registry, package))


def stray_files(registry: Registry) -> Iterator[Path]:
    """Yields those in a folder of shared files that `refresh` does not write."""
    for package in packages_of(registry):
        shared = _shared_files(registry, package)
        folders = [f"{package.python_dir}/_{name}" for name in (FAMILY, BLOCKS) if package.model]
        for folder in (VENDOR, *folders):
            yield from (
                path for path in files_in(package.root / folder, "**/*") if path not in shared
            )


def refresh(registry: Registry) -> list[Path]:
    """Links the outdated files, or copies them into a package that has copies. Returns them."""
    written = []
    for package in packages_of(registry):
        shared = _shared_files(registry, package)
        has_copies = any(path.is_file() and not path.is_symlink() for path in shared)
        for original, place in _outdated(shared):
            if has_copies and not place.is_symlink():
                write_atomic(place, read_source(original))
            else:
                link(place, original)
            written.append(place)
    return written


def link(place: Path, original: Path) -> None:
    """Makes a relative link, which holds wherever the registry's folder is moved."""
    place.parent.mkdir(parents=True, exist_ok=True)
    place.unlink(missing_ok=True)
    place.symlink_to(os.path.relpath(original, place.parent))


def _outdated(shared: dict[Path, Path]) -> Iterator[tuple[Path, Path]]:
    for place, original in shared.items():
        if not place.is_file() or read_source(place) != read_source(original):
            yield original, place


def _shared_files(registry: Registry, package: Package) -> dict[Path, Path]:
    """Maps each place in the package to its original.

    Those are the headers in csrc/vendor, Python modules with a shared one's name, and a model's
    folders. Every model package has `_family`, and `_blocks` once its author has made that folder.
    """
    found = {
        name: f"{SHARED}/{name.removeprefix(VENDOR)}"
        for name in package.listed
        if name.startswith(VENDOR)
    }
    shared = registry.root / SHARED
    for path in (*files_in(shared, "op/*.py"), *files_in(shared, "*.py")):
        if (relative := f"{package.python_dir}/{path.name}") in package.python_files:
            found[relative] = path.relative_to(registry.root).as_posix()
    for folder in (FAMILY, BLOCKS) if package.model else ():
        there = f"{package.python_dir}/_{folder}"
        if folder == FAMILY or (package.root / there).is_dir():
            names = (p.name for p in files_in(registry.root / SHARED_BY_MODELS / folder, "*.py"))
            found |= {f"{there}/{name}": f"{SHARED_BY_MODELS}/{folder}/{name}" for name in names}
    for relative, original in found.items():
        if not registry.resolve(original).is_file():
            raise SamebitsError(
                f"{package.manifest_path}: {relative} has no original {registry.root / original}"
            )
    return {package.root / name: registry.root / original for name, original in found.items()}
