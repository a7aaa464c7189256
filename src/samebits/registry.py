"""registry.yaml: op names, their versions, and the claims and records of each."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import pydantic
import yaml

from . import documents
from .documents import Number, Schema
from .errors import SamebitsError
from .files import inside, write_atomic
from .manifest import Backend, OpName, RepoId
from .package import OPS, Package
from .record import ClaimKind, Record, Status, read_record

if TYPE_CHECKING:
    from .spec import Spec

FORMAT = 1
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
    """Where a version was published, and what is there. `spec` is the hash of its spec.py."""

    endpoint: str
    repo_id: RepoId
    commit: Annotated[str, pydantic.Field(pattern=r"^[0-9a-f]{40,64}$")]
    source_hash: Sha256
    spec: Sha256
    variants: dict[VariantName, PinnedVariant]


class VersionEntry(Schema):
    source_hash: str
    backends: list[Backend]
    functions: dict[str, FunctionEntry]
    records: list[str]
    published: Pin | None = None


class OpEntry(Schema):
    path: str
    repo_id: RepoId
    versions: Annotated[dict[Number, VersionEntry], pydantic.Field(min_length=1)]


class Contents(Schema):
    format: Number = FORMAT
    ops: dict[OpName, OpEntry]

    def write(self, path: Path) -> None:
        data = self.model_dump(exclude_none=True)
        text = yaml.safe_dump(data, sort_keys=False, default_flow_style=None, width=100)
        write_atomic(path, _HEADER + text)


@dataclass(frozen=True)
class Op:
    """One version of one op."""

    registry: "Registry"
    name: str
    version: int

    @property
    def repo_id(self) -> str:
        return self.registry.contents.ops[self.name].repo_id

    @property
    def entry(self) -> VersionEntry:
        return self.registry.contents.ops[self.name].versions[self.version]

    @cached_property
    def _in_tree(self) -> Package:
        return Package(self.registry.resolve(self.registry.contents.ops[self.name].path))

    @property
    def package(self) -> Package:
        """The tree holds the sources of one version only."""
        package = self._in_tree
        if (package.name, package.version) != (self.name, self.version):
            listed = package.version in self.registry.contents.ops[self.name].versions
            older = listed and package.name == self.name
            raise SamebitsError(
                f"{package.root} holds {package.name} version {package.version}, not {self.name} "
                f"version {self.version}; "
                + ("use a checkout that has that version" if older else "run `samebits sync`")
            )
        return package

    @property
    def source_hash(self) -> str:
        """Of the files as they are now, or for an earlier version as they last were."""
        current = self._in_tree.version == self.version
        return self._in_tree.source_hash if current else self.entry.source_hash

    @property
    def spec(self) -> "Spec":
        return self.package.spec

    @cached_property
    def records(self) -> list[Record]:
        paths = [self.registry.resolve(relative) for relative in self.entry.records]
        if gone := [path for path in paths if not path.exists()]:
            raise SamebitsError(
                f"{gone[0]} is listed but missing; restore it or run `samebits sync`"
            )
        return [read_record(path) for path in paths]

    def verified_records(self) -> list[Record]:
        return [record for record in self.records if record.status(self.source_hash) == "verified"]

    def statuses(self) -> list[tuple[str, Status]]:
        """Each record's device and status, then each backend that has no record."""
        found = [(r.environment.device, r.status(self.source_hash)) for r in self.records]
        tested = {"cpu" if device == "cpu" else "cuda" for device, _ in found}
        return found + [(name, "untested") for name in self.entry.backends if name not in tested]


class Registry:
    def __init__(self, path: Path) -> None:
        self.path = path.resolve() / FILE_NAME if path.is_dir() else path.resolve()
        self.root = self.path.parent
        self.contents = documents.read(self.path, Contents, format=FORMAT)
        for op in self.contents.ops.values():
            for relative in (op.path, *(r for v in op.versions.values() for r in v.records)):
                self.resolve(relative)

    def resolve(self, relative: str) -> Path:
        return inside(self.root, relative, self.path)

    def op(self, name: str, version: int | None = None) -> Op:
        """Finds an op by its name or a repo id; by default its newest version."""
        ops = self.contents.ops
        pins = ((key, v.published) for key, entry in ops.items() for v in entry.versions.values())
        names = {pin.repo_id: key for key, pin in pins if pin}
        names |= {entry.repo_id: key for key, entry in ops.items()} | {key: key for key in ops}
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            cure = f"did you mean {close[0]!r}?" if close else "`samebits list` shows its ops"
            raise SamebitsError(f"{self.path} has no op {name!r}; {cure}")
        versions = sorted(ops[names[name]].versions)
        if version is not None and str(version) not in map(str, versions):
            raise SamebitsError(f"{names[name]} has no version {version!r}; it has {versions}")
        return Op(self, names[name], versions[-1] if version is None else int(version))

    def select(self, names: list[str] | None) -> list[Op]:
        """The newest version of each named op, or of every op."""
        return [self.op(name) for name in dict.fromkeys(names or self.contents.ops)]

    def all_versions(self) -> list[Op]:
        ops = self.contents.ops
        return [Op(self, name, version) for name in ops for version in sorted(ops[name].versions)]


def with_dependencies(ops: Iterable[Op]) -> list[Op]:
    """Each op once, after all that it needs."""
    ordered: dict[str, Op] = {}
    for op in ops:
        needed = (op.registry.op(p.name, p.version) for p in op.package.dependencies)
        ordered |= {other.name: other for other in (*with_dependencies(needed), op)}
    return list(ordered.values())


def manifests(root: Path) -> list[Path]:
    """Those of the ops, and the root's if it is a package too."""
    return [*sorted(root.glob(f"{OPS}/*/build.toml")), *root.glob("build.toml")]


def shipped_path() -> Path:
    """The registry in the wheel, or the checkout's for an editable install."""
    here = Path(__file__).resolve().parent
    in_wheel = here / "_shipped" / FILE_NAME
    return in_wheel if in_wheel.exists() else here.parents[1] / FILE_NAME


def nearest_folder() -> Path | None:
    folders = (Path.cwd(), *Path.cwd().parents)
    return next((folder for folder in folders if (folder / FILE_NAME).is_file()), None)


def nearest_registry(*, to_write: bool = False, create: bool = False) -> Registry:
    """The one at or above the working directory. With none there, the shipped one may be read."""
    if folder := nearest_folder():
        return Registry(folder)
    if manifests(Path.cwd()):
        if not create:
            raise SamebitsError(
                f"{Path.cwd()} has packages but no {FILE_NAME}; run `samebits sync`"
            )
        Contents(ops={}).write(Path.cwd() / FILE_NAME)
        return Registry(Path.cwd())
    if to_write:
        raise SamebitsError(
            f"there is no {FILE_NAME} at or above {Path.cwd()}; run this in a checkout"
        )
    return Registry(shipped_path())
