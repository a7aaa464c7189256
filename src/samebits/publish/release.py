"""A release: the files that one version of an op is to have on its branch."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ..build import Variant
from ..build.variant import file_hash
from ..errors import SamebitsError
from ..formats.record import Record, file_stem
from ..formats.registry import PinnedVariant
from ..formats.variant import METADATA, SIGNATURE
from ..packages.package import SPEC
from ..packages.registry import Op
from ..support.files import sha256_hex
from . import manylinux

RECORDS = "evidence/records/"


@dataclass(frozen=True)
class Release:
    """`unportable` has, for each library that misses manylinux, what is to blame."""

    op: Op
    files: dict[str, bytes]
    variants: dict[str, PinnedVariant]
    records: list[Record]
    unportable: dict[str, list[str]]

    @property
    def branch(self) -> str:
        return f"v{self.op.version}"


def assemble(
    op: Op, proved: Sequence[tuple[Variant, Sequence[Record]]], repo_ids: Mapping[str, str]
) -> Release:
    """Collects a release's files. `repo_ids` says, by name, where the dependencies go."""
    files, variants = {SPEC: op.package.sources[SPEC]}, {}
    for variant, records in proved:
        contents = _contents(op, variant, repo_ids)
        files |= {f"build/{variant.path.name}/{name}": data for name, data in contents.items()}
        files |= {_record_path(record): f"{record.to_json()}\n".encode() for record in records}
        variants[variant.path.name] = PinnedVariant(
            digest=variant.digest, metadata=sha256_hex(contents[METADATA]), archs=variant.archs
        )
    libraries = (path for path in files if path.endswith(".so"))
    unportable = {path: new for path in libraries if (new := manylinux.misses(path, files[path]))}
    return Release(op, files, variants, [r for _, records in proved for r in records], unportable)


def _contents(op: Op, variant: Variant, repo_ids: Mapping[str, str]) -> dict[str, bytes]:
    """Reads a variant and hashes it again, so the bytes that are sent are the proved ones."""
    contents = {name: (variant.path / name).read_bytes() for name in variant.metadata.digest.files}
    for name, content in contents.items():
        if file_hash(content) != variant.metadata.digest.files[name]:
            raise SamebitsError(f"{variant.path}: {name} has just changed; build it again")
    if variant.metadata.kernel_depends != op.package.manifest.general.kernel_depends:
        raise SamebitsError(f"{variant.path} needs other kernels than build.toml; build it again")

    contents[METADATA] = (variant.path / METADATA).read_bytes()
    needs = [
        {"repo-id": repo_ids[package.name], "version": package.version}
        for package in op.package.dependencies
    ]
    metadata = json.loads(contents[METADATA])
    if needs and needs != metadata["kernel-depends"]:
        renamed = json.dumps(metadata | {"kernel-depends": needs}, indent=2)
        contents[METADATA] = f"{renamed}\n".encode()
    elif (variant.path / SIGNATURE).exists():  # It holds only for metadata that is as it was.
        contents[SIGNATURE] = (variant.path / SIGNATURE).read_bytes()
    return contents


def _record_path(record: Record) -> str:
    """Names a record by its digest too, so that a later build's never replaces it."""
    stem = file_stem(record.version, record.environment)
    return f"{RECORDS}{stem}-{record.build.digest[:12]}.json"
