"""A variant: one built folder, with the metadata and digest that the stock loader reads."""

import base64
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path

from .. import documents
from ..documents import Number, Schema
from ..errors import SamebitsError
from ..files import content_hash
from ..record import Build
from .recipe import Recipe

FORMAT = 1
METADATA = "metadata.json"
PROVENANCE = "samebits.json"


class Provenance(Schema):
    """What a variant was made from. The digest covers this file, unlike metadata.json."""

    format: Number = FORMAT
    id: str
    source_hash: str
    archs: list[str]
    compilers: dict[str, str]
    flags: dict[str, list[str]]


@dataclass(frozen=True)
class Variant:
    path: Path
    provenance: Provenance
    digest: str

    @classmethod
    def open(cls, path: Path) -> "Variant":
        """Checks every file against the digest."""
        metadata = documents.parse(path / METADATA)
        files = _hash_files(path)
        if not isinstance(metadata, dict) or metadata.get("digest") != _digest(files):
            raise SamebitsError(f"{path}: the files do not match their digest; build it again")
        if PROVENANCE not in files:
            raise SamebitsError(f"{path}: it has no {PROVENANCE}; build it with `samebits build`")
        provenance = documents.read(path / PROVENANCE, Provenance, format=FORMAT)
        return cls(path, provenance, content_hash(files))

    @property
    def repo(self) -> Path:
        """The folder that holds build/VARIANT, which is what LOCAL_KERNELS names."""
        return self.path.parents[1]

    @property
    def is_cuda(self) -> bool:
        return bool(self.provenance.archs)

    def describe(self) -> Build:
        made_from = self.provenance.model_dump(exclude={"format", "source_hash"})
        return Build(variant=self.path.name, digest=self.digest, **made_from)


def seal(path: Path, recipe: Recipe) -> None:
    """Writes metadata.json last: until then the folder does not load."""
    general = recipe.package.manifest.general
    provenance = Provenance(
        id=recipe.id,
        source_hash=recipe.package.source_hash,
        archs=recipe.archs,
        compilers=recipe.compilers,
        flags=recipe.flags,
    )
    (path / PROVENANCE).write_text(provenance.model_dump_json(indent=2) + "\n")
    metadata = {
        "id": recipe.id,
        "name": general.name,
        "version": general.version,
        "license": general.license,
        "python-depends": general.python_depends,
        "backend": {"type": recipe.backend} | ({"archs": recipe.archs} if recipe.archs else {}),
        "digest": _digest(_hash_files(path)),
    }
    (path / METADATA).write_text(json.dumps(metadata, indent=2) + "\n")


def _digest(files: dict[str, str]) -> dict[str, object]:
    return {"algorithm": "sha256", "files": files}


def _hash_files(path: Path) -> dict[str, str]:
    relative = (file.relative_to(path) for file in sorted(path.rglob("*")) if file.is_file())
    return {
        name.as_posix(): base64.b64encode(
            hashlib.sha256((path / name).read_bytes()).digest()
        ).decode()
        for name in relative
        if name != Path(METADATA) and "__pycache__" not in name.parts
    }
