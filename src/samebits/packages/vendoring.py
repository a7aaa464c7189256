"""The copies of shared files that each package commits, since a builder sees nothing outside it."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import SamebitsError
from ..support.files import files_in, read_source, write_atomic
from .locate import packages_of
from .package import Package
from .registry import Registry

SHARED = "kernels/_shared"
VENDOR = "csrc/vendor/"
FAMILY, BLOCKS = "family", "blocks"


def outdated_copies(registry: Registry) -> Iterator[tuple[Path, Path]]:
    """Each original whose copy is missing or differs, and that copy."""
    for package in packages_of(registry):
        for relative, shared in _copies(registry, package).items():
            original, copy = registry.resolve(f"{SHARED}/{shared}"), package.root / relative
            if not original.is_file():
                raise SamebitsError(
                    f"{package.manifest_path}: {relative} has no original {original}"
                )
            if not copy.is_file() or read_source(copy) != read_source(original):
                yield original, copy


def stray_files(registry: Registry) -> Iterator[Path]:
    """Those in a folder of copies that `refresh` does not write. One may be a user's own."""
    for package in packages_of(registry):
        copies = {package.root / relative for relative in _copies(registry, package)}
        folders = [f"{package.python_dir}/_{name}" for name in (FAMILY, BLOCKS) if package.model]
        for folder in (VENDOR, *folders):
            yield from (
                path for path in files_in(package.root / folder, "**/*") if path not in copies
            )


def refresh(registry: Registry) -> list[Path]:
    outdated = list(outdated_copies(registry))
    for original, copy in outdated:
        write_atomic(copy, read_source(original))
    return [copy for _, copy in outdated]


def _copies(registry: Registry, package: Package) -> dict[str, str]:
    """Headers in csrc/vendor, Python modules with a shared one's name, and a model's folders.

    Every model package has `_family`. It has `_blocks` once its author has made that folder.
    """
    shared = registry.root / SHARED
    copies = {name: name.removeprefix(VENDOR) for name in package.listed if name.startswith(VENDOR)}
    for path in files_in(shared, "*.py"):
        if (relative := f"{package.python_dir}/{path.name}") in package.python_files:
            copies[relative] = path.name
    for folder in (FAMILY, BLOCKS) if package.model else ():
        there = f"{package.python_dir}/_{folder}"
        if folder == FAMILY or (package.root / there).is_dir():
            names = (path.name for path in files_in(shared / folder, "*.py"))
            copies |= {f"{there}/{name}": f"{folder}/{name}" for name in names}
    return copies
