"""A published version: its pinned variant and spec, downloaded once and checked on every load."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..build import Variant
from ..build.fit import fitting, runs_here
from ..build.variant import DigestError
from ..errors import CacheError, SamebitsError
from ..formats import documents
from ..formats.manifest import Backend
from ..formats.registry import Pin
from ..formats.variant import METADATA, Metadata
from ..packages import evidence
from ..packages.package import SPEC
from ..packages.registry import Op
from ..support.cache import cache_dir, cached
from ..support.console import progress
from ..support.files import content_hash, inside, sha256_hex, write_atomic
from ..support.forks import cached_property

if TYPE_CHECKING:
    from ..spec import Spec


@dataclass(frozen=True)
class PinnedOp(Op):
    """A version as it was published, whatever the tree holds now."""

    pin: Pin
    spec_path: Path
    spec_source: bytes

    @property
    def source_hash(self) -> str:
        return self.pin.source_hash

    @property
    def code_hash(self) -> str | None:
        return self.pin.code_hash

    @cached_property
    def spec(self) -> "Spec":
        from ..spec import Spec

        return evidence.value(evidence.run_spec(self.spec_path, self.spec_source), "SPEC", Spec)


def fetch(op: Op, backend: Backend, pin: Pin | None = None) -> tuple[PinnedOp, Variant] | None:
    """Gets the pinned variant that runs here, or None. A whole cache entry is only read."""
    pin = pin or op.entry.published
    if pin is None:
        return None
    names = [name for name in fitting(pin.variants, backend) if runs_here(pin.variants[name].archs)]
    if not names:
        return None
    name, expected = names[0], pin.variants[names[0]]
    folder = f"build/{name}"

    def require(what: str, found: str, pinned: str) -> None:
        if found != pinned:
            raise SamebitsError(f"{what} is not what {op.registry.path.name} pins")

    def read(entry: Path) -> tuple[PinnedOp, Variant]:
        require(METADATA, sha256_hex((entry / folder / METADATA).read_bytes()), expected.metadata)
        variant, spec = Variant.open(entry / folder), (entry / SPEC).read_bytes()
        require("the digest", variant.digest, expected.digest)
        require(SPEC, sha256_hex(spec), pin.spec)
        return PinnedOp(op.registry, op.name, op.version, pin, entry / SPEC, spec), variant

    def download(scratch: Path, entry: Path) -> None:
        from ..hub.client import Repository, download_endpoint

        repository = Repository(download_endpoint(pin.endpoint), pin.repo_id)
        progress(f"Downloading {pin.repo_id} ({name}) from {repository.endpoint}")

        def save(relative: str) -> bytes:
            content = repository.read(relative, pin.commit)
            write_atomic(inside(entry, relative, entry / folder / METADATA), content)
            return content

        # The pinned metadata names the files, so the hub has no say in what is fetched.
        require(METADATA, sha256_hex(save(f"{folder}/{METADATA}")), expected.metadata)
        for file in documents.read(entry / folder / METADATA, Metadata).digest.files:
            save(f"{folder}/{file}")
        save(SPEC)

    key = content_hash([name, expected.model_dump(), pin.spec])[:24]
    try:
        return cached(cache_dir() / "published" / op.name / key, read, download)
    except CacheError:
        raise
    except DigestError as error:
        cause = f"{error.file} does not match the digest"
    except (SamebitsError, OSError) as error:
        cause = str(error)
    raise SamebitsError(
        f"{op.name} was not loaded from commit {pin.commit[:12]} of {pin.repo_id}: {cause}\n"
        "Mend the hub or the cache, or pass pinned=False to build it here"
    )
