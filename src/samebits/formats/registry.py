"""registry.yaml: package names, their versions, and the claims, records and pin of each."""

from pathlib import Path
from typing import Annotated

import pydantic
import yaml

from ..support.files import write_atomic
from .documents import Number, Schema
from .manifest import Backend, OpName, RepoId
from .model import Model
from .record import ClaimKind

FORMAT, _WITHOUT_ROLES = 3, 2
FILE_NAME = "registry.yaml"
_HEADER = "# Written by `samebits sync` from the packages, and pinned by `samebits publish`.\n"


class ClaimEntry(Schema):
    kind: ClaimKind
    tensors: list[str]
    devices: list[Backend]
    dtypes: list[str] | None = None
    bound: str | None = None
    unless: list[str] | None = None


class FunctionEntry(Schema):
    reference: str
    claims: list[ClaimEntry]


Sha256 = Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{64}$")]
VariantName = Annotated[str, pydantic.Field(pattern=r"^\w[\w.-]*$")]


class PinnedVariant(Schema):
    """`metadata` is the hash of metadata.json, which the digest leaves out."""

    digest: Sha256
    metadata: Sha256
    archs: list[str]


class Pin(Schema):
    """Where a version was published, and what is there. `spec` is the hash of its spec.py.

    `shipped` has the pins of the shipped ops that were published with it, which it needs.
    """

    endpoint: str
    repo_id: RepoId
    commit: Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{40,64}$")]
    source_hash: Sha256
    code_hash: Sha256 | None = None
    spec: Sha256
    variants: dict[VariantName, PinnedVariant]
    shipped: "dict[OpName, Pin] | None" = None


class VersionEntry(Schema):
    source_hash: str
    backends: list[Backend]
    model: Model | None = None
    functions: dict[str, FunctionEntry]
    records: list[str]
    published: Pin | None = None


class OpEntry(Schema):
    path: str
    repo_id: RepoId
    versions: Annotated[dict[Number, VersionEntry], pydantic.Field(min_length=1)]


class Contents(Schema):
    format: Number = _WITHOUT_ROLES
    ops: dict[OpName, OpEntry]

    @property
    def least_format(self) -> int:
        """Returns the number of the oldest format that holds it, which most releases read."""
        models = (version.model for op in self.ops.values() for version in op.versions.values())
        return FORMAT if any(model and model.role for model in models) else _WITHOUT_ROLES

    def write(self, path: Path, *, replace: bool = True) -> None:
        data = self.model_dump(exclude_none=True) | {"format": self.least_format}
        text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=100)
        write_atomic(path, _HEADER + text, replace=replace)
