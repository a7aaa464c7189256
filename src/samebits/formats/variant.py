"""The two descriptions in a built folder: the stock loader's, and that of `samebits build`."""

import json
from typing import Any, Literal

import pydantic

from .documents import Number, Schema
from .manifest import Backend, Dependency

FORMAT = 2
METADATA = "metadata.json"
SIGNATURE = "metadata.json.sigstore"
PROVENANCE = "samebits.json"


class Target(pydantic.BaseModel):
    type: Backend
    archs: list[str] | None = None


class Digest(pydantic.BaseModel):
    algorithm: Literal["sha256"]
    files: dict[str, str]


class Metadata(pydantic.BaseModel):
    """The part of metadata.json that matters here. The official builder writes more."""

    id: str
    name: str
    version: Number
    backend: Target
    digest: Digest
    kernel_depends: list[Dependency] = pydantic.Field(default=[], alias="kernel-depends")
    provenance: dict[str, Any] | None = None

    @property
    def is_dirty(self) -> bool:
        """Tells if the official builder made it from uncommitted files."""
        return '"dirty": true' in json.dumps(self.provenance)


class Provenance(Schema):
    """What `samebits build` made a variant from. The digest covers this file, unlike metadata.

    Format 1 has `source_hash`, and format 2 `build_hash`, which leaves out the spec.
    """

    format: Number = FORMAT
    id: str
    source_hash: str | None = None
    build_hash: str | None = None
    archs: list[str]
    narrowed: bool = False
    compilers: dict[str, str]
    flags: dict[str, list[str]]
