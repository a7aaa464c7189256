"""Writes registry.yaml, which follows from the packages but for its pins and earlier versions."""

from collections.abc import Callable
from pathlib import Path

from ..errors import SamebitsError
from ..formats.record import read_record
from ..formats.registry import Contents, OpEntry, Pin, VersionEntry
from ..support.files import files_in, sole_writer
from .locate import packages_of
from .package import Package
from .registry import Op, Registry


def update_registry(registry: Registry) -> list[Path]:
    return _change(registry.path, expected_contents)


def pin(op: Op, published: Pin) -> None:
    def pinned(registry: Registry) -> Contents:
        contents = registry.contents.model_copy(deep=True)
        versions = contents.ops[op.name].versions
        versions[op.version] = versions[op.version].model_copy(update={"published": published})
        return contents

    _change(op.registry.path, pinned)


def _change(path: Path, change: Callable[[Registry], Contents]) -> list[Path]:
    """Applies a change to the file as it is now, so that it undoes no other writer's work."""
    registry = Registry(path)
    stored, changed = registry.contents, change(registry)
    # Then even a read-only checkout will do.
    if (changed.ops, changed.least_format) == (stored.ops, stored.format):
        return []
    with sole_writer(path):
        change(Registry(path)).write(path)
    return [path]


def expected_contents(registry: Registry) -> Contents:
    packages = {package.name: package for package in packages_of(registry)}
    # Its earlier versions could not be written again from any file.
    if gone := sorted(registry.contents.ops.keys() - packages.keys()):
        raise SamebitsError(
            f"{registry.path}: {gone[0]} has no package; restore its folder, or delete its entry"
        )
    return Contents(ops={name: _op_entry(registry, package) for name, package in packages.items()})


def _op_entry(registry: Registry, package: Package) -> OpEntry:
    records: dict[int, list[str]] = {}
    for path in files_in(package.records_dir, "*.json"):
        relative = path.relative_to(registry.root).as_posix()
        record = read_record(registry.resolve(relative))
        if record.op != package.name:
            raise SamebitsError(f"{path}: this is a record of {record.op}; move it to that package")
        records.setdefault(record.version, []).append(relative)

    listed = registry.contents.ops.get(package.name)
    versions = dict(listed.versions) if listed else {}
    if versions and package.version < max(versions):
        raise SamebitsError(
            f"{package.manifest_path}: version {package.version} is older than the registry's "
            f"{max(versions)}; raise it, or remove that version from {registry.path.name}"
        )
    for known in filter(None, map(package.at, sorted({*versions, *records, package.version}))):
        earlier = versions.get(known.version)
        versions[known.version] = VersionEntry(
            source_hash=known.source_hash,
            backends=known.manifest.general.backends,
            model=known.model,
            functions={function.name: function.entry() for function in known.spec.functions},
            records=records.get(known.version, []),
            published=earlier.published if earlier else None,
        )
    folder = package.root.relative_to(registry.root).as_posix()
    return OpEntry(path=folder, repo_id=package.repo_id, versions=dict(sorted(versions.items())))
