"""A frozen version: a zip of a package's files and records, as they were at its release."""

import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from ..errors import SamebitsError
from ..support.files import write_atomic
from . import documents
from .documents import Number, Schema

FORMAT = 1
_HEADER = "frozen.json"


class _Header(Schema):
    format: Number


def write(path: Path, files: Mapping[str, bytes]) -> None:
    """Writes the zip. Its entries have no date, so the same files give the same bytes."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_HEADER), json.dumps({"format": FORMAT}))
        for name in sorted(files):
            archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED)
    write_atomic(path, content.getvalue())


def read(path: Path) -> dict[str, bytes]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > documents.SIZE_LIMIT:
                raise SamebitsError(f"{path}: it unpacks past {documents.LIMIT_TEXT}")
            documents.read(path / _HEADER, _Header, format=FORMAT, content=archive.read(_HEADER))
            return {name: archive.read(name) for name in archive.namelist() if name != _HEADER}
    except (OSError, EOFError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise SamebitsError(f"{path} is damaged ({error}); restore it") from None
