"""A hub's front page: its kernels, their versions, and the claims that their records prove."""

import json
from collections.abc import Iterator
from contextlib import suppress
from html import escape

from ..formats.record import Record
from ..formats.variant import METADATA
from ..support.files import content_hash
from .store import VERSION_BRANCH, Refusal, Snapshot, Store

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>Kernels on this hub</title>
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60em; margin: 2em auto; padding: 0 1em }
th, td { padding: 0.2em 1.5em 0.2em 0; text-align: left; vertical-align: top }
</style>
<h1>Kernels on this hub</h1>
"""


def render(store: Store) -> str:
    parts: list[str] = []
    for repo_id in store.repositories():
        with suppress(Refusal):  # A folder that no request could name is no kernel.
            branches = filter(None, map(VERSION_BRANCH.fullmatch, store.branches(repo_id)))
            for branch in sorted(branches, key=lambda found: -int(found[1])):
                with store.snapshot(repo_id, branch[0]) as snapshot:
                    parts += _version(repo_id, branch[1], snapshot)
    return _HEAD + "\n".join(parts or ["<p>Nothing has been published yet.</p>"])


def _version(repo_id: str, version: str, snapshot: Snapshot) -> Iterator[str]:
    digests = _digests(snapshot)
    if not digests:
        return
    yield _tag("h2", f"{repo_id}, version {version}")
    yield _tag("p", f"Variants: {', '.join(digests)}")
    yield f'<p><a href="kernels/{escape(repo_id)}/resolve/main/README.md">Its card</a></p>'
    proved: dict[tuple[str, str, str, str], dict[str, None]] = {}
    for record in _records(snapshot):
        if digests.get(record.build.variant) != record.build.digest or record.failures:
            continue
        for verdict in (each for each in record.claims if each.status == "passed"):
            kind, _, tensor = verdict.check.partition(": ")
            reference = getattr(record.references.get(verdict.function), "name", "")
            row = verdict.function, reference, record.environment.device, kind
            proved.setdefault(row, {})[tensor] = None
    if not proved:
        yield _tag("p", "No record proves a claim of these variants.")
        return
    headings = "Function", "Reference", "Proved on", "Claim", "Of"
    yield f"<table><tr>{''.join(_tag('th', each) for each in headings)}</tr>"
    for row, tensors in sorted(proved.items()):
        yield f"<tr>{''.join(_tag('td', cell) for cell in (*row, ', '.join(tensors)))}</tr>"
    yield "</table>"


def _digests(snapshot: Snapshot) -> dict[str, str | None]:
    """Reads each variant's digest. Anyone with the token may commit a file of any content."""
    digests: dict[str, str | None] = {}
    for path in sorted(snapshot.files):
        match path.split("/"):
            case ["build", variant, name] if name == METADATA:
                digests[variant] = None
                with suppress(KeyError, RecursionError, TypeError, ValueError):
                    files = json.loads(snapshot.read(path))["digest"]["files"]
                    digests[variant] = content_hash(files)
    return digests


def _records(snapshot: Snapshot) -> Iterator[Record]:
    for path in (path for path in snapshot.files if path.startswith("evidence/records/")):
        with suppress(ValueError):
            yield Record.model_validate_json(snapshot.read(path))


def _tag(name: str, text: str) -> str:
    return f"<{name}>{escape(text)}</{name}>"
