"""Whether two machines give the same bytes, judged from what `verify --json` printed on each."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import SamebitsError
from . import documents
from .record import FORMAT, Record


@dataclass(frozen=True)
class Report:
    agree: bool
    lines: list[str]


def compare(one: Path, other: Path) -> Report:
    """Compares two files of records. They agree if every op is in both, with the same bytes."""
    ours, theirs = _read(one), _read(other)
    agree, lines = True, []
    settings: dict[str, str] = {}
    for op in sorted(ours.keys() | theirs.keys()):
        if op not in ours or op not in theirs:
            agree = False
            lines.append(f"{op}: not compared; it is only in {one if op in ours else other}")
            continue
        same, findings = _compare(ours[op], theirs[op])
        agree &= same
        lines += findings
        settings |= dict(_differences(ours[op], theirs[op]))
    lines.append(
        f"\nWhat differs between {one} and {other}:"
        if settings
        else "\nThe environments and builds are the same."
    )
    return Report(agree, lines + [f"  {name}: {values}" for name, values in settings.items()])


def _compare(ours: Record, theirs: Record) -> tuple[bool, list[str]]:
    """Compares every fingerprint, whether or not the op promises it across machines."""
    their_cases = {(case.function, case.name): case for case in theirs.cases}
    compared, differing = 0, []
    small = (case for record in (ours, theirs) for case in record.cases if not case.full)
    unmatched = dict.fromkeys((case.function, case.name) for case in small)
    for case in ours.cases:
        their_case = their_cases.get((case.function, case.name))
        inputs = case.inputs_fingerprint
        if not (their_case and inputs and inputs == their_case.inputs_fingerprint):
            continue
        del unmatched[case.function, case.name]
        for name in (name for name in case.tensors if name in their_case.tensors):
            compared += 1
            if case.tensors[name].fingerprint != their_case.tensors[name].fingerprint:
                promised = " (claimed portable)" if "portable" in case.tensors[name].claims else ""
                differing.append(f"  {case.function}: {name} of case {case.name}{promised}")

    failures = [f"  FAILED {r.failures[0]}" for r in (ours, theirs) if r.failures]
    if unmatched and compared:
        names = ", ".join(name for _, name in unmatched)
        failures.append(f"  NOT COMPARED, for want of the same inputs in both: cases {names}")
    if not compared:
        return False, [f"{ours.op}: not compared; no case had the same inputs in both", *failures]
    if not differing:
        return not failures, [f"{ours.op}: the same bytes in {compared} tensors", *failures]
    heading = f"{ours.op}: DIFFERENT bytes in {len(differing)} of {compared} tensors"
    more = [f"  and {len(differing) - 5} more"] if len(differing) > 5 else []
    return False, [heading, *differing[:5], *more, *failures]


def _differences(ours: Record, theirs: Record) -> Iterator[tuple[str, str]]:
    def setup(record: Record) -> dict[str, object]:
        build = {
            "version": record.version,
            "sources": (record.code_hash or record.source_hash)[:12],
            "variant": record.build.variant,
            "digest": record.build.digest[:12],
        }
        environment = record.environment.model_dump(exclude={"libraries", "code"})
        named = {f"{record.op} {key}": value for key, value in build.items()}
        code = {name: digest[:12] for name, digest in (record.environment.code or {}).items()}
        return environment | record.environment.libraries | code | named

    a, b = setup(ours), setup(theirs)
    return ((key, f"{a.get(key)} and {b.get(key)}") for key in a | b if a.get(key) != b.get(key))


def _read(path: Path) -> dict[str, Record]:
    data = documents.parse(path, ".json")
    items = data if isinstance(data, list) else [data]
    records = [documents.validate(item, path, Record, format=FORMAT) for item in items]
    by_op = {record.op: record for record in records}
    if not records or len(by_op) < len(records):
        raise SamebitsError(f"{path}: expected one record for each op, as `verify --json` prints")
    return by_op
