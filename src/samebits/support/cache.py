"""The cache. An entry is named by its content, made once, and appears whole."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import FileLock

from ..errors import SamebitsError

T = TypeVar("T")


def cache_dir() -> Path:
    chosen = os.environ.get("SAMEBITS_CACHE")
    return (
        Path(chosen).expanduser().resolve() if chosen else platformdirs.user_cache_path("samebits")
    )


def default_builds() -> Path:
    """Where `build` writes and `publish` reads, unless told otherwise."""
    return cache_dir() / "kernels"


def cached(entry: Path, read: Callable[[Path], T], make: Callable[[Path, Path], None]) -> T:
    """Returns read(entry). If that fails, one process runs make(scratch, new entry) first.

    An entry that reads is only read, so a cache may be read-only.
    """
    with suppress(SamebitsError, FileNotFoundError):
        return read(entry)
    with exclusive(entry.name, cache_dir() / "work" / entry.name) as work:
        with suppress(SamebitsError, FileNotFoundError):
            return read(entry)
        make(work / "scratch", work / "entry")
        read(work / "entry")
        move_into_place(work / "entry", entry, work)
    return read(entry)


@contextmanager
def exclusive(name: str, scratch: Path) -> Iterator[Path]:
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


def move_into_place(new: Path, path: Path, work: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.rename(work / "replaced")
    new.rename(path)
