"""Which registry is meant: the one that samebits ships, or the nearest."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import SamebitsError
from ..formats.registry import FILE_NAME, Contents
from ..support.files import files_in
from .package import FOLDERS, MANIFEST, Package
from .registry import Registry
from .shipped import shipped_path


def manifests(root: Path) -> list[Path]:
    """Lists those of the ops and the model packages, and the root's if it is a package too."""
    found = (path for folder in FOLDERS for path in files_in(root / folder, f"*/{MANIFEST}"))
    return [*found, *root.glob(MANIFEST)]


def packages_of(registry: Registry) -> Iterator[Package]:
    """Yields the packages in a registry's folder, whether or not it lists them."""
    for manifest in manifests(registry.root):
        folder = manifest.parent
        package = Package(registry.resolve(folder.relative_to(registry.root).as_posix()))
        if folder != registry.root and package.name != folder.name:
            raise SamebitsError(f"{manifest}: the op is named {package.name}; name its folder so")
        yield package


def start_registry(folder: Path) -> None:
    """Writes an empty registry, unless the folder has one or another process just wrote one."""
    if not (folder / FILE_NAME).exists():
        Contents(ops={}).write(folder / FILE_NAME, replace=False)


def nearest_folder() -> Path | None:
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((folder for folder in folders if (folder / FILE_NAME).is_file()), None)


def nearest_registry(*, to_write: bool = False, create: bool = False) -> Registry:
    """Opens the registry at or above the working directory; for reading, else the shipped one."""
    if folder := nearest_folder():
        return Registry(folder)
    if manifests(Path.cwd()):
        if not create:
            raise SamebitsError(
                f"{Path.cwd()} has packages but no {FILE_NAME}; run `samebits sync`"
            )
        start_registry(Path.cwd())
        return Registry(Path.cwd())
    if to_write:
        raise SamebitsError(
            f"there is no {FILE_NAME} at or above {Path.cwd()}; run this in a checkout"
        )
    return Registry(shipped_path())
