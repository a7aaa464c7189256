"""Brings a hub's branch in line with a release, in one commit, and then the card."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ..errors import SamebitsError
from ..formats import documents, fingerprints
from ..formats.record import FORMAT, Record
from ..formats.registry import Pin, PinnedVariant
from ..formats.variant import METADATA
from ..hub.client import (
    MissingRevisionError,
    NoAnswerError,
    Repository,
    is_hugging_face,
    object_ids,
)
from ..packages.package import SPEC
from ..support.files import content_hash, sha256_hex
from . import card, manylinux
from .release import RECORDS, Release

_CARD_BRANCH, _CARD = "main", "README.md"


@dataclass
class Changes:
    """What the branch at `parent` lacks. `others` are variants that stay unpinned."""

    parent: str | None
    add: dict[str, bytes]
    pinned: dict[str, PinnedVariant]
    records: list[Record]
    delete: list[str] = field(default_factory=list)
    deleted_variants: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)


class _Commits:
    """What a repository's commits hold. They never change, so nothing is asked for twice."""

    def __init__(self, repository: Repository) -> None:
        self._repository = repository
        self._records_by_id: dict[str, Record] = {}
        self.listing = cache(repository.listing)

    def records(self, commit: str) -> list[Record]:
        """Reads the records. None is ever deleted: they are what the version has promised."""
        ids = {path: oid for path, oid in self.listing(commit).items() if path.startswith(RECORDS)}
        for path, oid in ids.items():
            if oid not in self._records_by_id:
                self._records_by_id[oid] = self._read_record(path, commit)
        return [self._records_by_id[ids[path]] for path in sorted(ids)]

    def _read_record(self, path: str, commit: str) -> Record:
        where = Path(self._repository.repo_id, path)
        try:
            data = json.loads(self._repository.read(path, commit))
        except ValueError as error:
            raise SamebitsError(f"{where}: {error}") from None
        return documents.validate(data, where, Record, format=FORMAT)


class Upload:
    """Making one reads the hub and raises if the release is to be refused. `send` writes.

    Args:
        previous: This version's pin.
        other_pins: The registry's other pins of this op, of any version.
        replace: Overwrite also what none of those pins covers.
    """

    def __init__(
        self,
        release: Release,
        repository: Repository,
        previous: Pin | None,
        other_pins: Sequence[Pin] = (),
        *,
        replace: bool = False,
    ) -> None:
        self.release, self.repository, self._replace = release, repository, replace
        self.warnings = [
            f"{path} needs {', '.join(versions)}, which {manylinux.POLICY} lacks"
            for path, versions in release.unportable.items()
        ]
        if self.warnings and is_hugging_face(repository.endpoint):
            raise SamebitsError(
                f"{self.warnings[0]}\nHugging Face requires that; docs/builds.md has a toolchain"
            )
        self._card = card.read(release.op.package)
        self._commits = _Commits(repository)
        # The earlier pin, if its commit is in this repository: the hub may have a new address.
        self._pin = previous if previous and self._has(previous) else None
        if previous and not self._pin:
            self._require_same_bits_as(previous)
        self.changes = self._plan(release.branch)
        if not replace:
            self._require_only_ours_replaced([*filter(None, [self._pin]), *other_pins])

    def send(self) -> Pin:
        """Sends what the hub lacks, so the next run finishes one that was killed."""
        release, repository, op = self.release, self.repository, self.release.op
        commit = self._commit(release.branch) if self.changes.parent else self._first_commit()
        changes = self.changes
        text = card.with_evidence(self._card, op, repository, changes.records).encode()
        tip = repository.tip(_CARD_BRANCH)
        if (self._commits.listing(tip) if tip else {}).get(_CARD) not in object_ids(text):
            repository.commit(_CARD_BRANCH, tip, f"Describe version {op.version}", {_CARD: text})
        return Pin(
            endpoint=repository.endpoint,
            repo_id=repository.repo_id,
            commit=commit,
            source_hash=op.source_hash,
            code_hash=op.code_hash,
            spec=sha256_hex(release.files[SPEC]),
            variants=dict(sorted(changes.pinned.items())),
        )

    def _commit(self, branch: str) -> str:
        release, changes = self.release, self.changes
        if changes.parent and not (changes.add or changes.delete):
            return changes.parent
        message = f"Publish {', '.join(release.variants)} of sources {release.op.source_hash[:12]}"
        return self.repository.commit(branch, changes.parent, message, changes.add, changes.delete)

    def _first_commit(self) -> str:
        """Puts a new version together on a draft, since loaders see any version's branch."""
        release, repository = self.release, self.repository
        draft = f"draft-{content_hash([v.digest for v in release.variants.values()])[:12]}"
        draft += f"-{release.branch}"
        repository.create(draft)
        try:
            self.changes = self._plan(draft)  # A new branch starts with whatever main has.
            commit = self._commit(draft)
            repository.start_branch(release.branch, commit)
        except SamebitsError as error:
            if not isinstance(error, NoAnswerError):
                self._discard(draft)
            raise
        self._discard(draft)
        return commit

    def _discard(self, draft: str) -> None:
        """Deletes a draft if it can. No loader looks at one, and the next attempt takes it up."""
        with suppress(SamebitsError):
            self.repository.delete_branch(draft)

    def _plan(self, branch: str) -> Changes:
        release = self.release
        tip = self.repository.tip(branch)
        there = self._commits.listing(tip) if tip else {}
        published = self._commits.records(tip) if tip else []
        self._require_same_bits(published, self.repository)
        if self._pin and tip != self._pin.commit and not self._replace:
            self._require_no_newer_sources(self._pin, published)

        add = {p: data for p, data in release.files.items() if there.get(p) not in object_ids(data)}
        changes = Changes(tip, add, dict(release.variants), list(release.records))
        for name in sorted(filter(None, set(map(_variant_of, there)))):
            files = _files_of(name, there)
            if name in release.variants:
                changes.delete += [path for path in files if path not in release.files]
            elif not (tip and self._keep(name, files, tip, published, changes)):
                changes.delete += files
                changes.deleted_variants.append(name)
        return changes

    def _keep(
        self, name: str, files: dict[str, str], tip: str, published: list[Record], changes: Changes
    ) -> bool:
        """Keeps a variant that another run published, if it was proved of these sources."""
        digest, op = self._digest_of(name, files, tip), self.release.op
        records = [r for r in published if r.build.digest == digest]
        records = [r for r in records if op.status(r) == "verified"]
        pinned = self._pin.variants.get(name) if self._pin else None
        if not records:
            return False
        if self._pin and pinned and pinned.digest == digest:
            if files != _files_of(name, self._commits.listing(self._pin.commit)):
                return False
            changes.pinned[name] = pinned
        else:
            changes.others.append(name)
        changes.records += records
        return True

    def _digest_of(self, name: str, files: dict[str, str], tip: str) -> str | None:
        path = f"build/{name}/{METADATA}"
        try:
            metadata = json.loads(self.repository.read(path, tip)) if path in files else {}
            return content_hash(metadata["digest"]["files"])
        except (KeyError, TypeError, ValueError):
            return None

    def _require_same_bits_as(self, elsewhere: Pin) -> None:
        repository = Repository(elsewhere.endpoint, elsewhere.repo_id)
        try:
            published = _Commits(repository).records(elsewhere.commit)
        except SamebitsError as error:
            raise SamebitsError(
                f"{error}\nThis version is pinned there, and must keep those bytes. If that hub is "
                f"gone, delete its `published` from {self.release.op.registry.path.name}"
            ) from None
        self._require_same_bits(published, repository)

    def _has(self, pin: Pin) -> bool:
        return bool(self.repository.tip(self.release.branch) and self._files_at(pin))

    def _files_at(self, pin: Pin) -> dict[str, str]:
        """Lists a pin's commit. That is empty unless it is in this repository, which must exist."""
        try:
            same = pin.repo_id == self.repository.repo_id
            return self._commits.listing(pin.commit) if same else {}
        except MissingRevisionError:
            return {}

    def _require_only_ours_replaced(self, pins: Sequence[Pin]) -> None:
        """Raises if a file that none of these pins covers would be overwritten or deleted."""
        changes, main = self.changes, self.repository.tip(_CARD_BRANCH)
        if not (main or changes.parent):
            return
        there = self._commits.listing(changes.parent) if changes.parent else {}
        pinned = {
            (path, oid)
            for pin in pins
            for path, oid in self._files_at(pin).items()
            if _variant_of(path) in (None, *pin.variants)
        }
        lost = {
            _variant_of(path) or path
            for path in (*changes.add, *changes.delete)
            # A record is named by its build, so it replaces only one of the same bytes.
            if path in there and (path, there[path]) not in pinned and not path.startswith(RECORDS)
        }
        if main and not pinned and _CARD in self._commits.listing(main):
            ours = self._card.rstrip().encode()
            lost |= set() if self.repository.read(_CARD, main).startswith(ours) else {_CARD}
        if lost:
            raise SamebitsError(
                f"publishing would replace {', '.join(sorted(lost))} of {self.repository}, which "
                "this registry never pinned\nUpdate this checkout, or choose another name or "
                "--org. To overwrite it, give --replace"
            )

    def _require_no_newer_sources(self, pin: Pin, published: list[Record]) -> None:
        """Raises if this checkout is behind, and so would undo what was published since."""
        op = self.release.op
        known = {record.source_hash for record in self._commits.records(pin.commit)}
        if any(r.source_hash not in known and op.status(r) == "stale" for r in published):
            raise SamebitsError(
                f"other sources of {op.name} were published as {self.repository} since this pin\n"
                "Update this checkout. To overwrite them, give --replace"
            )

    def _require_same_bits(self, published: list[Record], where: Repository) -> None:
        op = self.release.op
        for ours in (*self.release.records, *op.verified_records()):
            for theirs in published:
                if change := next(fingerprints.changes(ours, theirs), None):
                    raise SamebitsError(
                        f"{op.name} version {op.version} is published as {where}, and {change}\n"
                        "A version keeps its small cases and their bytes: raise `version` in "
                        "build.toml"
                    )


def _variant_of(path: str) -> str | None:
    return path.split("/")[1] if path.startswith("build/") else None


def _files_of(variant: str, listing: dict[str, str]) -> dict[str, str]:
    return {path: oid for path, oid in listing.items() if _variant_of(path) == variant}
