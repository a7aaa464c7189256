"""`samebits freeze`: keeps a version loadable, and its bytes fixed, once its folder moves on."""

from collections.abc import Iterator
from pathlib import Path

from ..errors import SamebitsError
from ..formats import fingerprints, frozen, model
from ..formats.record import file_stem
from .package import MANIFEST, RECORDS, frozen_path
from .registry import Op


def freeze(op: Op) -> Path:
    """Writes this version's zip. It replaces one only if the records show the same bytes."""
    package, records = op.package, op.verified_records()
    if not records:
        raise SamebitsError(
            f"{package.label} has no current record; run `samebits verify {package.label} --record`"
        )
    if problem := next(broken_promises(op), None):
        raise SamebitsError(problem)
    others = filter(package.has, (MANIFEST, model.FILE_NAME, "CARD.md", "evidence/bench.py"))
    files = package.sources | {name: package.read(name) for name in others}
    # A record from a machine that is not at hand now is still a promise.
    earlier = package.frozen(op.version)
    for record in (*(earlier.promised if earlier else ()), *records):
        name = f"{RECORDS}/{file_stem(record.version, record.environment)}.json"
        files[name] = record.to_json().encode()
    path = frozen_path(package.root, op.version)
    frozen.write(path, files)
    return path


def broken_promises(op: Op) -> Iterator[str]:
    """Says where the current records depart from those that this version was frozen with."""
    release = op.package.frozen(op.version)
    for ours in op.verified_records():
        for theirs in release.promised if release else ():
            if change := next(fingerprints.changes(ours, theirs), None):
                yield (
                    f"{op.name} version {op.version} is frozen, and {change}; a version keeps its "
                    "small cases and their bytes, so raise `version` in build.toml"
                )
                return
