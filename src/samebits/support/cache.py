"""The cache. An entry is named by its content, made once, and appears whole."""

import errno
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import platformdirs
from filelock import BaseFileLock, FileLock

from ..errors import CacheError, SamebitsError

T = TypeVar("T")
FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def cache_dir() -> Path:
    chosen = os.environ.get("SAMEBITS_CACHE")
    if not chosen:
        return platformdirs.user_cache_path("samebits")
    try:
        return Path(chosen).expanduser().resolve()
    except RuntimeError as error:
        raise CacheError(f"SAMEBITS_CACHE is {chosen!r}, which names no folder: {error}") from None


def default_builds() -> Path:
    """Gives the folder that `build` writes and `publish` reads, unless told otherwise."""
    return cache_dir() / "kernels"


def cached(entry: Path, read: Callable[[Path], T], make: Callable[[Path, Path], None]) -> T:
    """Returns read(entry). If that fails, one process runs make(scratch, new entry) first.

    An entry that reads is only read, so a cache may be read-only.
    """
    with using_cache():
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
def using_cache() -> Iterator[None]:
    """Puts a full, read-only or forbidden cache into words."""
    try:
        yield
    except CacheError:
        raise
    except OSError as error:
        cache, path = cache_dir(), Path(os.fsdecode(error.filename or "."))
        concerned = error.filename and (path.is_relative_to(cache) or path in cache.parents)
        if not (concerned or error.errno in (*FULL, errno.EROFS)):
            raise
        raise CacheError(
            f"the cache {cache} cannot be used: {error}\n"
            "Set SAMEBITS_CACHE to a folder that can be written and has room"
        ) from error


def lock(name: str) -> BaseFileLock:
    """Gives the lock of that name for all the processes that share the cache."""
    locks = cache_dir() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    return FileLock(locks / f"{name}.lock")


@contextmanager
def exclusive(name: str, scratch: Path) -> Iterator[Path]:
    """Takes the lock `name`, and gives a new folder in `scratch`, which is removed afterwards.

    The compilers of a killed build can outlive it and its lock, so no folder is used twice.
    """
    with lock(name):
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            yield Path(tempfile.mkdtemp(dir=scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def move_into_place(new: Path, path: Path, work: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        path.rename(work / "replaced")
    # Under PYTHONPYCACHEPREFIX, the bytecode of what was here outlives its folder.
    for source in new.rglob("*.py"):
        bytecode = importlib.util.cache_from_source(str(path / source.relative_to(new)))
        Path(bytecode).unlink(missing_ok=True)
    new.rename(path)
