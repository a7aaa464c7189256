"""registry.yaml: op names, their versions, and the claims and records of each."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SamebitsError
from ..formats import documents
from ..formats.record import Record, Status, read_record
from ..formats.registry import FILE_NAME, FORMAT, Contents, VersionEntry
from ..support.files import inside
from .package import Package

if TYPE_CHECKING:
    from ..spec import Spec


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
