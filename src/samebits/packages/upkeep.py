"""Keeps the registry and the vendored files in step with the packages: `check` and `sync`."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from ..errors import SamebitsError
from ..formats import fingerprints
from ..formats.record import read_record
from ..formats.registry import Contents, OpEntry, Pin, VersionEntry
from ..support.files import read_source, write_atomic
from .locate import manifests
from .package import Package
from .registry import Op, Registry

SHARED = "kernels/_shared"
VENDOR = "csrc/vendor/"


def check(registry: Registry) -> list[str]:
    """Everything that is out of date, each with its cure."""
    copies = [
        f"{copy} {'differs from' if copy.exists() else 'is missing; it is a copy of'} {original}; "
        "run `samebits sync`"
        for original, copy in _outdated_copies(registry)
    ]
    if copies:
        return copies
    actual, expected = registry.contents.ops, _expected(registry).ops
    entries = [
        f"{registry.path}: the entry for {name} is out of date; run `samebits sync`"
        for name in sorted(actual | expected)
        if actual.get(name) != expected.get(name)
    ]
    return entries or [problem for op in registry.select(None) for problem in _record_problems(op)]


def sync(registry: Registry) -> list[Path]:
    """Mends what can be mended without running an op. Returns the files that it wrote."""
    written = []
    for original, copy in list(_outdated_copies(registry)):
        write_atomic(copy, read_source(original))
        written.append(copy)
    return written + update_registry(registry)


def update_registry(registry: Registry) -> list[Path]:
    expected = _expected(registry)
    if expected == registry.contents:
        return []
    expected.write(registry.path)
    return [registry.path]


def pin(op: Op, published: Pin) -> None:
    contents = Registry(op.registry.path).contents  # As it is now: an upload takes a while.
    versions = contents.ops[op.name].versions
    if versions[op.version].published != published:
        versions[op.version] = versions[op.version].model_copy(update={"published": published})
        contents.write(op.registry.path)


def _packages(registry: Registry) -> Iterator[Package]:
    for manifest in manifests(registry.root):
        folder = manifest.parent
        package = Package(registry.resolve(folder.relative_to(registry.root).as_posix()))
        if folder != registry.root and package.name != folder.name:
            raise SamebitsError(f"{manifest}: the op is named {package.name}; name its folder so")
        yield package


def _outdated_copies(registry: Registry) -> Iterator[tuple[Path, Path]]:
    """Headers in csrc/vendor, and Python modules that have the name of a shared one."""
    shared_modules = sorted((registry.root / SHARED).glob("*.py"))
    for package in _packages(registry):
        headers = [relative for relative in package.listed if relative.startswith(VENDOR)]
        modules = [f"{package.python_dir}/{path.name}" for path in shared_modules]
        for relative in (*headers, *(name for name in modules if name in package.python_files)):
            original = registry.resolve(f"{SHARED}/{Path(relative).name}")
            if not original.is_file():
                raise SamebitsError(
                    f"{package.manifest_path}: {relative} has no original {original}"
                )
            copy = package.root / relative
            if not copy.is_file() or read_source(copy) != read_source(original):
                yield original, copy


def _expected(registry: Registry) -> Contents:
    packages = {package.name: package for package in _packages(registry)}
    # Its earlier versions could not be written again from any file.
    if gone := sorted(registry.contents.ops.keys() - packages.keys()):
        raise SamebitsError(
            f"{registry.path}: {gone[0]} has no package; restore its folder, or delete its entry"
        )
    return Contents(ops={name: _op_entry(registry, package) for name, package in packages.items()})


def _op_entry(registry: Registry, package: Package) -> OpEntry:
    records = []
    for path in sorted(package.records_dir.glob("*.json")):
        relative = path.relative_to(registry.root).as_posix()
        record = read_record(registry.resolve(relative))
        if record.op != package.name:
            raise SamebitsError(f"{path}: this is a record of {record.op}; move it to that package")
        if record.version == package.version:
            records.append(relative)

    listed = registry.contents.ops.get(package.name)
    versions = dict(listed.versions) if listed else {}
    if versions and package.version < max(versions):
        raise SamebitsError(
            f"{package.manifest_path}: version {package.version} is older than the registry's "
            f"{max(versions)}; raise it, or remove that version from {registry.path.name}"
        )
    versions[package.version] = VersionEntry(
        source_hash=package.source_hash,
        backends=package.manifest.general.backends,
        functions={function.name: function.entry() for function in package.spec.functions},
        records=records,
        published=versions[package.version].published if package.version in versions else None,
    )
    folder = package.root.relative_to(registry.root).as_posix()
    return OpEntry(path=folder, repo_id=package.repo_id, versions=versions)


def _record_problems(op: Op) -> Iterator[str]:
    """A stale GPU record is none: it takes a GPU to renew, and `list` shows it."""
    on_cpu = {status for device, status in op.statuses() if device == "cpu"}
    if on_cpu == {"stale"}:
        yield f"{op.name}: the CPU record is stale; run `samebits verify --device cpu --record`"
    for record in op.records:
        if record.status(op.source_hash) == "failed":
            yield f"{op.name}: failed on {record.environment.device}: {record.failures[0]}"
    for one, other in combinations(op.verified_records(), 2):
        for found in fingerprints.match(one.cases, one.environment, other):
            if found.problem:
                where = f"{found.tensor} of case {found.case.name} on {one.environment.device}"
                yield f"{op.name}: {where}: {found.problem}"
                break
