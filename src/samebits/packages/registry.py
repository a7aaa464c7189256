"""From a name and a version to a package, its records and their status."""

import difflib
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SamebitsError
from ..formats import documents
from ..formats.manifest import Backend
from ..formats.record import Record, Status, read_record
from ..formats.registry import FILE_NAME, FORMAT, Contents, VersionEntry
from ..support.files import inside
from ..support.forks import cached_property
from .package import Package
from .shipped import shipped_path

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

    @cached_property
    def _sources(self) -> Package | None:
        """Opens this version, if the folder holds it or has it frozen."""
        return self._in_tree.at(self.version) if self._in_tree.name == self.name else None

    @property
    def package(self) -> Package:
        package = self._in_tree
        listed = package.version in self.registry.contents.ops[self.name].versions
        if self._sources and listed:
            return self._sources
        if not listed or package.name != self.name:
            raise SamebitsError(
                f"{package.root} holds {package.name} version {package.version}, not {self.name} "
                f"version {self.version}; run `samebits sync`"
            )
        raise self.why_not_built()

    def why_not_built(self) -> SamebitsError:
        """Makes the error for an earlier version whose sources are gone."""
        package = self._in_tree
        pin = "its pin is not in use or does not fit this machine"
        return SamebitsError(
            f"{self.name} version {self.version} cannot be built: {package.root} holds version "
            f"{package.version}, and {pin if self.entry.published else 'it has no pin'}\n"
            "An earlier version loads from its pin, or from a checkout that has it, given as "
            "registry=. If it fails a check that came after it, add verify=False"
        )

    @property
    def loadable(self) -> bool:
        """Tells if it is pinned, or its sources are here. The newest version's always are."""
        newest = max(self.registry.contents.ops[self.name].versions)
        return bool(self.version == newest or self.entry.published or self._sources)

    @property
    def source_hash(self) -> str:
        """Hashes the files as they are now, or for a version that is gone as they last were."""
        return self._sources.source_hash if self._sources else self.entry.source_hash

    @property
    def code_hash(self) -> str | None:
        known = self._sources or self.entry.published
        return known.code_hash if known else None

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

    def status(self, record: Record) -> Status:
        return record.status(self.source_hash, self.code_hash)

    def verified_records(self) -> list[Record]:
        return [record for record in self.records if self.status(record) == "verified"]

    def unproved(self) -> dict[tuple[str, str, str], list[Backend]]:
        """Maps function, kind and tensor to the devices whose records only skip that claim."""
        passed: dict[Backend, set[tuple[str, str]]] = {}
        for record in self.verified_records():
            checks = {(v.function, v.check) for v in record.claims if v.status == "passed"}
            backend: Backend = "cpu" if record.environment.device == "cpu" else "cuda"
            passed[backend] = passed.get(backend, set()) | checks
        found: dict[tuple[str, str, str], list[Backend]] = {}
        for name, function in self.entry.functions.items():
            for claim, backend in product(function.claims, passed):
                # That a GPU has the CPU's bytes is as much a fact about the CPU.
                shown = passed.get("cuda", set()) if claim.kind == "portable" else passed[backend]
                for tensor in claim.tensors if backend in claim.devices else ():
                    if (name, f"{claim.kind}: {tensor}") not in shown:
                        found.setdefault((name, claim.kind, tensor), []).append(backend)
        return found

    def statuses(self) -> list[tuple[str, Status]]:
        """Lists each record's device and status, then each backend that has no record."""
        found = [(r.environment.device, self.status(r)) for r in self.records]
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

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Registry) and self.path == other.path

    def __hash__(self) -> int:
        return hash(self.path)

    def resolve(self, relative: str) -> Path:
        return inside(self.root, relative, self.path)

    @cached_property
    def shipped(self) -> "Registry":
        """Opens the shipped registry, which has whatever this one lacks."""
        return self if self.path == shipped_path() else Registry(shipped_path())

    @property
    def names(self) -> dict[str, str]:
        """Maps each op's name and each of its repo ids to that name."""
        ops = self.contents.ops
        pins = ((key, v.published) for key, entry in ops.items() for v in entry.versions.values())
        names = {pin.repo_id: key for key, pin in pins if pin}
        return (
            names | {entry.repo_id: key for key, entry in ops.items()} | {key: key for key in ops}
        )

    def find(self, name: str, version: int | None = None) -> Op:
        """Finds an op as `op` does, but among the shipped ones too."""
        lacking = name not in self.names and name in self.shipped.names
        return (self.shipped if lacking else self).op(name, version)

    def needed(self, repo_id: str, version: int) -> Op:
        """Finds a dependency. It may have been published under an org that no registry knows."""
        known = repo_id in self.names or repo_id in self.shipped.names
        return self.find(repo_id if known else repo_id.rpartition("/")[2], version)

    def op(self, name: str, version: int | str | None = None) -> Op:
        """Finds an op by its name or a repo id; by default its newest version."""
        ops, names = self.contents.ops, self.names
        if name not in names:
            close = difflib.get_close_matches(name, names, n=1)
            cure = f"did you mean {close[0]!r}?" if close else "`samebits list` shows its ops"
            raise SamebitsError(f"{self.path} has no op {name!r}; {cure}")
        versions = sorted(ops[names[name]].versions)
        if version is not None and str(version) not in map(str, versions):
            offered = [each for each in versions if Op(self, names[name], each).loadable]
            raise SamebitsError(f"{names[name]} has no version {version!r}; it has {offered}")
        return Op(self, names[name], versions[-1] if version is None else int(version))

    def select(self, names: list[str] | None) -> list[Op]:
        """Finds the named ops, or all. A name means the newest version, and NAME@N version N."""
        parts = (name.partition("@") for name in names or self.contents.ops)
        return list(
            dict.fromkeys(self.op(name, version if at else None) for name, at, version in parts)
        )

    def loadable_versions(self, names: list[str] | None) -> list[Op]:
        """Lists each version that loads, of the named ops or of all. NAME@N must be one."""
        found: dict[Op, None] = {}
        for name, at, version in (each.partition("@") for each in names or self.contents.ops):
            op = self.op(name, version if at else None)
            if not op.loadable:
                raise op.why_not_built()
            versions = [op.version] if at else sorted(self.contents.ops[op.name].versions)
            found |= dict.fromkeys(Op(self, op.name, each) for each in versions)
        return [op for op in found if op.loadable]

    def all_versions(self) -> list[Op]:
        ops = self.contents.ops
        return [Op(self, name, version) for name in ops for version in sorted(ops[name].versions)]


def with_dependencies(ops: Iterable[Op]) -> list[Op]:
    """Lists each op once, after all that it or its options need."""
    ordered: dict[Op, None] = {}
    for op in ops:
        packages = (*op.package.dependencies, *op.package.optional)
        needed = with_dependencies(op.registry.needed(p.repo_id, p.version) for p in packages)
        ordered |= dict.fromkeys((*needed, op))
    return list(ordered)
