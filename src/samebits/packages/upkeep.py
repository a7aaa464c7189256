"""`samebits check` and `samebits sync`: what is out of date, and mending what can be mended."""

from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

from ..formats import fingerprints
from . import stock_file, vendoring
from .freezing import broken_promises
from .locate import packages_of
from .lockfile import expected_contents, update_registry
from .package import Package
from .registry import Op, Registry


def check(registry: Registry) -> list[str]:
    """Lists everything that is out of date, each with its cure."""
    copies = [
        f"{copy} {'differs from' if copy.exists() else 'is missing; it stands for'} {original}; "
        "run `samebits sync`"
        for original, copy in vendoring.outdated_files(registry)
    ]
    copies += [
        f"{path} is in a folder of shared files, but sync does not write it; delete or move it"
        for path in vendoring.stray_files(registry)
    ]
    copies = copies or [
        f"{stock_file.path_of(package)} lacks the installed stock code; run `samebits sync`"
        for package in _with_steps(registry)
        if stock_file.is_outdated(package)
    ]
    if copies:
        return copies
    actual, expected = registry.contents.ops, expected_contents(registry).ops
    entries = [
        f"{registry.path}: the entry for {name} is out of date; run `samebits sync`"
        for name in sorted(actual | expected)
        if actual.get(name) != expected.get(name)
    ]
    return entries or [problem for op in registry.select(None) for problem in _record_problems(op)]


def sync(registry: Registry) -> list[Path]:
    """Mends what can be mended without running an op. Returns the files that it wrote."""
    written = vendoring.refresh(registry)
    written += [path for package in _with_steps(registry) for path in stock_file.update(package)]
    return written + update_registry(registry)


def _with_steps(registry: Registry) -> Iterator[Package]:
    return filter(vendoring.has_steps, packages_of(registry))


def _record_problems(op: Op) -> Iterator[str]:
    """Yields them. A stale GPU record is none: it takes a GPU to renew, and `list` shows it."""
    on_cpu = {status for device, status in op.statuses() if device == "cpu"}
    if on_cpu == {"stale"}:
        yield f"{op.name}: the CPU record is stale; run `samebits verify --device cpu --record`"
    for record in op.records:
        if op.status(record) == "failed":
            yield f"{op.name}: failed on {record.environment.device}: {record.failures[0]}"
    for one, other in combinations(op.verified_records(), 2):
        for found in fingerprints.match(one.cases, one.environment, other):
            if found.problem:
                where = f"{found.tensor} of case {found.case.name} on {one.environment.device}"
                yield f"{op.name}: {where}: {found.problem}"
                break
    yield from broken_promises(op)
