"""Where files may live, and writing them so that a reader never sees half of one."""

import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ..errors import SamebitsError
from .platforms import require_linux

# What editors, file managers, merge tools and sync clients leave beside a file.
_SIDE_FILE = re.compile(
    r"""^[.#~] | ~$ | \.(bak|orig|rej|swp|tmp)$ | ^(__MACOSX|__pycache__|Thumbs\.db|desktop\.ini)$
    | ^flycheck_ | _flymake\. | _(BACKUP|BASE|LOCAL|REMOTE)_\d+\. | \.sync-conflict- | -checkpoint\.
    | ^Copy\ of\  | \ (-\ Copy|copy|copy\ \d+|\d+|\(.*\))(\.|$)""",
    re.VERBOSE,
)


def files_in(folder: Path, pattern: str) -> list[Path]:
    """Lists the files that match a glob, in order, without editors' side files."""
    return sorted(
        path
        for path in folder.glob(pattern)
        if not any(map(_SIDE_FILE.search, path.relative_to(folder).parts)) and not path.is_dir()
    )


def inside(root: Path, relative: str, named_in: Path, *, links_within: Path | None = None) -> Path:
    """Resolves a path that the file `named_in` gives, which must not leave `root`.

    Only a link may lead further, as far as the folder `links_within`.
    """
    try:
        path = (root / relative).resolve()
    except (OSError, RuntimeError, ValueError) as error:
        raise SamebitsError(f"{named_in}: {relative!r} is not a usable path: {error}") from None
    leaves = Path(relative).is_absolute() or Path(os.path.normpath(relative)).parts[:1] == ("..",)
    if leaves or not path.is_relative_to((links_within or root).resolve()):
        raise SamebitsError(
            f"{named_in}: the path {relative!r} is outside {root}; give a relative path inside it"
        )
    return path


def write_atomic(path: Path, content: str | bytes, *, replace: bool = True) -> None:
    """Writes a file whole. Without `replace`, one that is there already stays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        if replace:
            temporary.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(temporary)
    finally:
        temporary.unlink(missing_ok=True)


def read_source(path: Path) -> bytes:
    """Reads a source without a BOM or CRLF, so that it hashes alike in every checkout."""
    content = path.read_bytes()
    if b"\0" in content:
        return content
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


def sha256_hex(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def content_hash(value: object) -> str:
    """Gives the SHA-256 of a JSON value, whatever the order of its keys."""
    return sha256_hex(json.dumps(value, sort_keys=True).encode())


@contextmanager
def sole_writer(path: Path) -> Iterator[None]:
    """Waits for every other process that is in this block for the file, which must exist.

    The lock is on the file itself. `write_atomic` puts in another, so it must be the last step.
    """
    require_linux()
    import fcntl  # Windows lacks it.

    while True:
        with path.open("r+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                yield
                return
