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
from .shipped import shipped_path

SHARED, SHARED_BY_MODELS = f"{OPS}/_shared", f"{MODELS}/_shared"
VENDOR = "csrc/vendor/"
STEPS = "_steps"  # The folder in which a model package has the files of models/_shared.


def outdated_files(registry: Registry) -> Iterator[tuple[Path, Path]]:
    """Yields each original whose link or copy is missing or differs, and that place."""
    for package in packages_of(registry):
        yield from _outdated(_shared_files(registry, package))


def stray_files(registry: Registry) -> Iterator[Path]:
    """Yields those in a folder of shared files that `refresh` does not write."""
    for package in packages_of(registry):
        shared = _shared_files(registry, package)
        for folder in (
            (VENDOR, f"{package.python_dir}/{STEPS}") if has_steps(package) else (VENDOR,)
        ):
            yield from (
                path for path in files_in(package.root / folder, "**/*") if path not in shared
            )


def refresh(registry: Registry) -> list[Path]:
    """Links the outdated files, or copies them into a package that has copies. Returns them."""
    written = []
    for package in packages_of(registry):
        if has_steps(package) and not (registry.root / SHARED_BY_MODELS).exists():
            written += copy_shipped(registry.root, SHARED_BY_MODELS)
        shared = _shared_files(registry, package)
        has_copies = any(map(Path.is_file, shared)) and not any(map(Path.is_symlink, shared))
        for original, place in _outdated(shared):
            if has_copies:
                write_atomic(place, read_source(original))
            elif place.exists() and not place.is_symlink():
                raise SamebitsError(
                    f"{place} should be a link, but is a file that differs from {original}; "
                    "move your edits there, and delete it"
                )
            else:
                link(place, original)
            written.append(place)
    return written


def has_steps(package: Package) -> bool:
    """Tells whether it is a model package that imports the shared steps."""
    entry = f"{package.python_dir}/__init__.py"
    return package.model is not None and f".{STEPS}".encode() in package.read(entry)


def copy_shipped(root: Path, folder: str) -> list[Path]:
    """Gives a registry those of samebits' shared files that it lacks. Returns them."""
    shipped = shipped_path().parent
    copies = {root / path.relative_to(shipped): path for path in files_in(shipped / folder, "**/*")}
    lacking = [copy for copy in copies if not copy.exists()]
    for copy in lacking:
        write_atomic(copy, copies[copy].read_bytes())
    return lacking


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

    Those are the headers in csrc/vendor, Python modules with a shared one's name, and the steps.
    """
    found = {
        name: f"{SHARED}/{name.removeprefix(VENDOR)}"
        for name in package.listed
        if name.startswith(VENDOR)
    }
    shared = registry.root / SHARED
    for path in (*files_in(shared, "op/*.py"), *files_in(shared, "*.py")):
        relative = f"{package.python_dir}/{path.name}"
        is_linked = relative in found and (package.root / relative).is_symlink()
        if relative in package.python_files and not is_linked:
            found[relative] = path.relative_to(registry.root).as_posix()
    if has_steps(package):
        names = _steps_of(package, registry.root / SHARED_BY_MODELS)
        there = f"{package.python_dir}/{STEPS}"
        found |= {f"{there}/{n}": f"{SHARED_BY_MODELS}/{n}" for n in names or ["__init__.py"]}
    for relative, original in found.items():
        if not registry.resolve(original).is_file():
            raise SamebitsError(
                f"{package.manifest_path}: {relative} has no original {registry.root / original}"
            )
    return {package.root / name: registry.root / original for name, original in found.items()}


def _steps_of(package: Package, shared: Path) -> list[str]:
    """Lists the shared steps, with those of each subfolder that the package's own files import."""
    source = b"".join(map(read_source, files_in(package.root / package.python_dir, "*.py")))
    folders = {path.parent.name for path in files_in(shared, "*/__init__.py")}
    used = [name for name in sorted(folders) if f".{STEPS}.{name}".encode() in source]
    patterns = ["*.py", *(f"{name}/*.py" for name in used)]
    found = (path for pattern in patterns for path in files_in(shared, pattern))
    return [path.relative_to(shared).as_posix() for path in found]
