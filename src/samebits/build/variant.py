"""A variant: one built folder, with the metadata and digest that the stock loader reads."""

import base64
import hashlib
import importlib.util
import json
import marshal
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import SamebitsError
from ..formats import documents
from ..formats.manifest import Backend
from ..formats.record import Build
from ..formats.variant import FORMAT, METADATA, PROVENANCE, SIGNATURE, Metadata, Provenance
from ..support.files import content_hash
from .recipe import Recipe

_TRITON = re.compile(rb"^\s*(from|import)\s+triton\b", re.MULTILINE)


class DigestError(SamebitsError):
    """`file`, relative to the variant, was changed, added or removed."""

    def __init__(self, variant: Path, file: str) -> None:
        super().__init__(variant, file)
        self.variant, self.file = variant, file

    def __str__(self) -> str:
        return f"{self.variant}: {self.file} does not match the digest; build it again"


@dataclass(frozen=True)
class Variant:
    """One from the official builder has no `provenance`.

    Attributes:
        dependencies: By repo id.
        optional: By name, builds of the ops that the chosen options of `patch` need.
    """

    path: Path
    metadata: Metadata
    provenance: Provenance | None
    dependencies: Mapping[str, "Variant"] = field(default_factory=dict)
    optional: Mapping[str, "Variant"] = field(default_factory=dict)

    @classmethod
    def open(cls, path: Path) -> "Variant":
        """Checks every file against the digest."""
        metadata = documents.read(path / METADATA, Metadata)
        files = _hash_files(path)
        unlike = sorted({name for name, _ in files.items() ^ metadata.digest.files.items()})
        unlike += [name for name in files if name.endswith(".py") and _bad_bytecode(path / name)]
        if unlike:
            raise DigestError(path, unlike[0])
        ours = PROVENANCE in files
        provenance = documents.read(path / PROVENANCE, Provenance, format=FORMAT) if ours else None
        return cls(path, metadata, provenance)

    @property
    def digest(self) -> str:
        return content_hash(self.metadata.digest.files)

    @property
    def backend(self) -> Backend:
        return self.metadata.backend.type

    @property
    def archs(self) -> list[str]:
        return self.metadata.backend.archs or []

    @property
    def uses_triton(self) -> bool:
        """Tells if it, or a variant that it needs, imports Triton."""
        files = (each.path / name for each in self.tree() for name in each.metadata.digest.files)
        return any(_TRITON.search(file.read_bytes()) for file in files if file.suffix == ".py")

    def tree(self) -> Iterator["Variant"]:
        """Yields all that it needs, and then itself."""
        for dependency in self.dependencies.values():
            yield from dependency.tree()
        yield self

    def describe(self) -> Build:
        return Build(
            id=self.metadata.id,
            variant=self.path.name,
            digest=self.digest,
            archs=self.archs,
            compilers=self.provenance.compilers if self.provenance else {},
            flags=self.provenance.flags if self.provenance else {},
        )


def seal(path: Path, recipe: Recipe) -> None:
    """Writes metadata.json last: until then the folder does not load."""
    general = recipe.package.manifest.general
    provenance = Provenance(
        id=recipe.id,
        build_hash=recipe.package.build_hash,
        archs=recipe.archs,
        narrowed=recipe.is_narrowed,
        compilers=recipe.compilers,
        flags=recipe.flags,
    )
    (path / PROVENANCE).write_text(provenance.model_dump_json(indent=2, exclude_none=True) + "\n")
    metadata = {
        "id": recipe.id,
        "name": general.name,
        "version": general.version,
        "license": general.license,
        # The earliest releases that load a variant on the stable ABI, and one with dependencies.
        "kernels-minver": "0.17.0" if general.kernel_depends else "0.15.2",
        "python-depends": general.python_depends,
        "kernel-depends": [needed.model_dump(by_alias=True) for needed in general.kernel_depends],
        "backend": {"type": recipe.backend} | ({"archs": recipe.archs} if recipe.archs else {}),
        "digest": {"algorithm": "sha256", "files": _hash_files(path)},
    }
    (path / METADATA).write_text(json.dumps(metadata, indent=2) + "\n")


def file_hash(content: bytes) -> str:
    return base64.b64encode(hashlib.sha256(content).digest()).decode()


def _hash_files(path: Path) -> dict[str, str]:
    hashes = {}
    for folder, folders, names in os.walk(path, followlinks=True):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for file in (Path(folder, name) for name in names):
            hashes[file.relative_to(path).as_posix()] = file_hash(file.read_bytes())
    return {name: hashes[name] for name in sorted(hashes) if name not in (METADATA, SIGNATURE)}


def _bad_bytecode(source: Path) -> bool:
    """Tells if cached bytecode differs from its source. No digest covers __pycache__."""
    cached = Path(importlib.util.cache_from_source(str(source)))
    if not cached.exists():
        return False
    try:
        expected = compile(source.read_bytes(), source, "exec", dont_inherit=True)
        return bool(marshal.loads(cached.read_bytes()[16:]) != expected)
    except (EOFError, SyntaxError, SystemError, TypeError, ValueError):
        return True
